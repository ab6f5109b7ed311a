"""What the papers ran and reported, from published.toml."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

from evergrow.research.bench.order import NATURAL
from evergrow.research.bench.records import Quoted

TABLES = tomllib.loads(files(__package__).joinpath("published.toml").read_text("utf-8"))


@dataclass(frozen=True)
class Published:
    """One recipe on one protocol."""

    settings: dict[str, Any]
    shared_by_tasks: dict[str, int]
    """These are settings whose published value is a total, of which each task gets an equal share."""
    unapplied: dict[str, Any]
    """These were published too, and are applied only when asked for."""
    class_order: str
    built_in: list[dict[str, Any]]
    """Here evergrow departs, and no setting can change that."""
    source: str | None
    assumed: list[str]
    results: list[dict[str, Any]]

    def settings_for(self, tasks: int) -> dict[str, Any]:
        return self.settings | {key: max(1, total // tasks) for key, total in self.shared_by_tasks.items()}

    def built_in_departures(self, recipe: Mapping[str, Any]) -> dict[str, tuple[str, str]]:
        """Give what was published and what is used, by topic."""
        fitting = _fitting(self.built_in, recipe)
        return {each["setting"]: (each["published"], each.get("used") or recipe[each["setting"]]) for each in fitting}

    def quoted(self, recipe: Mapping[str, Any]) -> Quoted | None:
        for result in _fitting(self.results, recipe):
            forgetting = result.get("forgetting")
            return Quoted(
                average_accuracy=round(result["accuracy"] / 100, 4),
                forgetting=forgetting and round(forgetting / 100, 4),
                voted=result.get("voted", False),
                source=result["source"],
            )
        return None


def published(protocol: str, recipe: str) -> Published:
    like = TABLES["recipes"].get(recipe, {}).get("like", recipe)
    tables = [TABLES[scope].get(name, {}) for name in dict.fromkeys([like, recipe]) for scope in ("recipes", protocol)]

    def merged(key: str) -> dict[str, Any]:
        return {name: value for table in tables for name, value in table.get(key, {}).items()}

    def stated(key: str) -> list[Any]:
        return [table[key] for table in tables if key in table]

    unpublished = f"No settings are published for {recipe} on {protocol}. It is trained by the recipe's own."
    return Published(
        settings=merged("settings"),
        shared_by_tasks=merged("shared_by_tasks"),
        unapplied=merged("unapplied"),
        class_order=[NATURAL, *stated("class_order")][-1],
        built_in=[TABLES["departures"][name] for names in stated("departures") for name in names],
        source=[None, *stated("source")][-1],
        assumed=[table["assumed"] for table in tables[-2:] if "assumed" in table]
        + ([] if like in TABLES[protocol] else [unpublished]),
        results=tables[-1].get("results", []),
    )


def _fitting(entries: list[dict[str, Any]], recipe: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [entry for entry in entries if entry.get("when", {}).items() <= recipe.items()]
