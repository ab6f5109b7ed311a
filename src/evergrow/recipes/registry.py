# TEMPORARY
from evergrow.recipes.components import *  # noqa: F403
from evergrow.recipes.settings import TrainingBudget as TrainingBudget
