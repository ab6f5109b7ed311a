"""What a project's labelling interface asks: one choice for one photo."""

from dataclasses import dataclass
from typing import Any, Self
from xml.etree.ElementTree import ParseError

from defusedxml import ElementTree

from evergrow.data.class_names import look_alike_key
from evergrow.errors import DataError
from evergrow.results import Prediction


@dataclass(frozen=True)
class Project:
    choices_name: str
    image_name: str
    key: str
    """A task has its photo's address under this."""
    choices: dict[str, str]
    """Each choice's label, with what an annotation stores for it, which is its alias if it has one."""

    @classmethod
    def of(cls, config: str) -> Self:
        """Raises DataError."""
        try:
            root = ElementTree.fromstring(config)
        except (ParseError, ValueError) as error:
            raise DataError(f"The project's labelling interface cannot be read: {error}.") from None
        images = {image.get("name", ""): image.get("value", "") for image in root.iter("Image")}
        found = [each for each in root.iter("Choices") if each.get("toName") in images and not each.get("perRegion")]
        if len(found) != 1:
            raise DataError("evergrow needs a labelling interface with one Choices tag for an Image tag.")
        labels = {each.get("value", ""): each.get("alias") for each in found[0].iter("Choice")}
        image, stored = found[0].attrib["toName"], {label: alias or label for label, alias in labels.items()}
        return cls(found[0].get("name", ""), image, images[image].removeprefix("$"), stored)

    def address(self, task: dict[str, Any]) -> str:
        """A file that was uploaded before the interface was set up is under a key of Label Studio's own."""
        data = task["data"]
        return str(data.get(self.key) or data.get("$undefined$") or "")

    def suggestion(self, best: Prediction) -> dict[str, Any]:
        """An unknown photo gets none, and nor does one of a class that the project does not offer."""
        offered = {look_alike_key(label): stored for label, stored in self.choices.items()}
        if best.unknown or not (choice := offered.get(look_alike_key(best.top[0].label))):
            return {"result": [], "score": 0}
        names = {"from_name": self.choices_name, "to_name": self.image_name}
        return {"result": [names | {"type": "choices", "value": {"choices": [choice]}}], "score": best.confidence}

    def label(self, annotation: dict[str, Any]) -> str | None:
        """Give None for a task that was skipped. Raises DataError for several choices."""
        own = [each for each in annotation["result"] if each.get("from_name") == self.choices_name]
        chosen = [] if annotation.get("was_cancelled") else [name for each in own for name in each["value"]["choices"]]
        if len(chosen) > 1:
            raise DataError("An annotation has several choices, and a photo can have only one class.")
        return {stored: label for label, stored in self.choices.items()}.get(chosen[0], chosen[0]) if chosen else None
