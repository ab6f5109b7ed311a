"""Ways to prompt the frozen backbone: a file and a line here for each."""

from evergrow.methods.base import Method
from evergrow.methods.convprompt import ConvPrompt
from evergrow.methods.none import Unprompted

METHODS: dict[str, type[Method]] = {
    "none": Unprompted,
    "convprompt": ConvPrompt,
}
