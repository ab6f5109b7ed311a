"""The settings and results that the papers published, read from published.toml. That file explains its own layout."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any

from evergrow.research.bench.class_order import NATURAL
from evergrow.research.bench.records import QuotedResult

TABLES = tomllib.loads(files(__package__).joinpath("published.toml").read_text("utf-8"))


@dataclass
class PublishedExperiment:
    """What has been published about one recipe on one protocol."""

    settings: dict[str, Any] = field(default_factory=dict)
    shared_by_tasks: dict[str, int] = field(default_factory=dict)
    """Settings whose published value is a total that is divided equally among the tasks."""
    unapplied: dict[str, Any] = field(default_factory=dict)
    """Published settings that evergrow applies only if the user asks for them, such as the batch vote."""
    class_order: str = NATURAL
    departures: list[dict[str, Any]] = field(default_factory=list)
    """The ways in which evergrow differs from the paper that no setting can change."""
    source: str | None = None
    assumed: list[str] = field(default_factory=list)
    """Notes on settings that were never published or are in doubt."""
    results: list[dict[str, Any]] = field(default_factory=list)

    def settings_for(self, task_count: int) -> dict[str, Any]:
        """Return the settings for a benchmark with this number of tasks."""
        per_task = {key: max(1, total // task_count) for key, total in self.shared_by_tasks.items()}
        return self.settings | per_task

    def built_in_departures(self, recipe: Mapping[str, Any]) -> dict[str, tuple[str, str]]:
        """Return the published and the used value of each departure that applies to these settings."""
        values = {}
        for departure in _applicable(self.departures, recipe):
            setting = departure["setting"]
            used = departure.get("used") or recipe[setting]
            values[setting] = (departure["published"], used)
        return values

    def quoted_result(self, recipe: Mapping[str, Any]) -> QuotedResult | None:
        """Return the first published result that applies to these settings, as fractions."""
        results = _applicable(self.results, recipe)
        if not results:
            return None
        result = results[0]
        return QuotedResult(
            average_accuracy=_fraction(result["accuracy"]),
            forgetting=_fraction(result["forgetting"]) if "forgetting" in result else None,
            voted=result.get("voted", False),
            source=result["source"],
        )


def published_experiment(protocol: str, recipe: str) -> PublishedExperiment:
    """Merge the tables for a recipe on a protocol. Each table overrides the ones before it."""
    base_recipe = TABLES["recipes"].get(recipe, {}).get("like", recipe)
    tables = _tables_of(protocol, recipe)
    base_tables = [] if base_recipe == recipe else _tables_of(protocol, base_recipe)

    experiment = PublishedExperiment()
    for table in base_tables + tables:
        experiment.settings |= table.get("settings", {})
        experiment.shared_by_tasks |= table.get("shared_by_tasks", {})
        experiment.unapplied |= table.get("unapplied", {})
        experiment.class_order = table.get("class_order", experiment.class_order)
        experiment.source = table.get("source", experiment.source)
        experiment.departures += [TABLES["departures"][name] for name in table.get("departures", [])]

    # Assumptions and results are not inherited from the base recipe.
    for table in tables:
        experiment.results = table.get("results", [])
        if "assumed" in table:
            experiment.assumed.append(table["assumed"])
    if base_recipe not in TABLES[protocol]:
        experiment.assumed.append(
            f"No settings are published for {recipe} on {protocol}, so the recipe's own are used."
        )
    return experiment


def _tables_of(protocol: str, recipe: str) -> list[dict[str, Any]]:
    """Return a recipe's table for all protocols, and then its table for this protocol. Either may be empty."""
    return [TABLES["recipes"].get(recipe, {}), TABLES[protocol].get(recipe, {})]


def _applicable(entries: list[dict[str, Any]], recipe: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return the entries whose condition `when`, if they have one, matches these settings."""
    return [entry for entry in entries if entry.get("when", {}).items() <= recipe.items()]


def _fraction(percent: float) -> float:
    return round(percent / 100, 4)
