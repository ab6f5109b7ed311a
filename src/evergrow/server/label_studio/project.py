"""The labelling interface of a Label Studio project, which must ask for one choice per photo."""

from dataclasses import dataclass
from typing import Any, Self
from xml.etree.ElementTree import ParseError

from defusedxml import ElementTree

from evergrow.data.class_names import look_alike_key
from evergrow.errors import DataError
from evergrow.results import Prediction

NO_SUGGESTION: dict[str, Any] = {"result": [], "score": 0}

UNDEFINED_KEY = "$undefined$"
"""Label Studio keeps a file under this key if it was uploaded before the interface was set up."""


@dataclass(frozen=True)
class Project:
    """A labelling interface.

    Attributes:
        choices_name, image_name: The names of its Choices tag and its Image tag.
        photo_key: The key under which a task's data has the address of its photo.
        stored_values: For each choice's label, the value that an annotation stores. That is its alias, if it has one.
    """

    choices_name: str
    image_name: str
    photo_key: str
    stored_values: dict[str, str]

    @classmethod
    def parse(cls, config: str) -> Self:
        """Read the interface's XML. Raises DataError if evergrow cannot work with it."""
        try:
            root = ElementTree.fromstring(config)
        except (ParseError, ValueError) as error:
            raise DataError(f"The project's labelling interface cannot be read: {error}.") from None
        image_values = {tag.get("name", ""): tag.get("value", "") for tag in root.iter("Image")}
        tags = [tag for tag in root.iter("Choices") if tag.get("toName") in image_values and not tag.get("perRegion")]
        if len(tags) != 1:
            raise DataError("evergrow needs a labelling interface with one Choices tag for an Image tag.")

        choices = tags[0]
        image_name = choices.attrib["toName"]
        stored_values = {}
        for choice in choices.iter("Choice"):
            label = choice.get("value", "")
            stored_values[label] = choice.get("alias") or label
        return cls(choices.get("name", ""), image_name, image_values[image_name].removeprefix("$"), stored_values)

    def photo_address(self, task: dict[str, Any]) -> str:
        data = task["data"]
        return str(data.get(self.photo_key) or data.get(UNDEFINED_KEY) or "")

    def suggestion(self, prediction: Prediction) -> dict[str, Any]:
        """Return a prediction in Label Studio's form, unless the photo is unknown or its class is not a choice."""
        values_by_look = {look_alike_key(label): value for label, value in self.stored_values.items()}
        value = values_by_look.get(look_alike_key(prediction.best_guess or ""))
        if prediction.unknown or not value:
            return NO_SUGGESTION
        result = {
            "from_name": self.choices_name,
            "to_name": self.image_name,
            "type": "choices",
            "value": {"choices": [value]},
        }
        return {"result": [result], "score": prediction.confidence}

    def label_of(self, annotation: dict[str, Any]) -> str | None:
        """Return an annotation's label, or None if its task was skipped. Raises DataError for several choices."""
        results = [result for result in annotation["result"] if result.get("from_name") == self.choices_name]
        if annotation.get("was_cancelled"):
            return None
        values = [value for result in results for value in result["value"]["choices"]]
        if not values:
            return None
        if len(values) > 1:
            raise DataError("An annotation has several choices, and a photo can have only one class.")
        labels_by_value = {value: label for label, value in self.stored_values.items()}
        return labels_by_value.get(values[0], values[0])
