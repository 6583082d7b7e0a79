"""Opening the strategies that version 0.1.0 pickled."""

import sys
from types import ModuleType
from typing import Any

from lftl.config.settings import Recipe
from lftl.modal.history import PredictionHistory, Predictions

# Such a pickle names these classes. It imports `lftl.modal` first, and with it this module.
_PICKLED_NAMES: dict[str, dict[str, type]] = {
    "lftl.settings": {"Recipe": Recipe},
    "lftl.sampling.memory": {"Memory": PredictionHistory, "Predictions": Predictions},
}
for name, classes in _PICKLED_NAMES.items():
    vars(sys.modules.setdefault(name, ModuleType(name))).update(classes)


def migrated_state(state: dict[str, Any]) -> dict[str, Any]:
    """A pickled strategy's state in today's form, which names no class of lftl's."""
    if "_memory" not in state:
        return state
    return {"settings": state["_settings"], "history": state["_memory"].as_arrays()}
