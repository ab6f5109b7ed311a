"""What the papers ran and reported, from published.toml."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

from evergrow.lab.records import Quoted

TABLES = tomllib.loads(files(__package__).joinpath("published.toml").read_text("utf-8"))


@dataclass(frozen=True)
class Published:
    """One recipe on one protocol."""

    settings: dict[str, Any]
    unfair: dict[str, Any]
    """Published too, but applied only when asked for."""
    source: str | None
    assumed: list[str]
    results: list[dict[str, Any]]

    def quoted(self, recipe: Mapping[str, Any]) -> Quoted | None:
        for result in self.results:
            if result.get("when", {}).items() <= recipe.items():
                forgetting = result.get("forgetting")
                return Quoted(
                    average_accuracy=round(result["accuracy"] / 100, 4),
                    forgetting=forgetting and round(forgetting / 100, 4),
                    voted=result.get("voted", False),
                    source=result["source"],
                )
        return None


def published(protocol: str, recipe: str) -> Published:
    own = TABLES["recipes"].get(recipe, {})
    like = own.get("like", recipe)
    general, particular = TABLES["recipes"].get(like, {}), TABLES[protocol].get(like, {})
    assumed = [table["assumed"] for table in (own, particular) if "assumed" in table]
    if not particular:
        assumed.append(f"No settings are published for {recipe} on {protocol}. It is trained by the recipe's own.")
    return Published(
        settings={
            key: value for table in (general, particular, own) for key, value in table.get("settings", {}).items()
        },
        unfair=general.get("unfair", {}),
        source=general.get("source"),
        assumed=assumed,
        results=particular.get("results", []) if like == recipe else [],
    )
