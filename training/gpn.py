"""GPN's checkpoints, whose classes come from a package of their own."""

from importlib import import_module
from typing import Any

from transformers import CONFIG_MAPPING, PreTrainedConfig

from polycorpus.errors import CorpusError

_GPN_TYPES = ("GPN", "ConvNet", "GPNRoFormer")


def register_gpn(name: str, **hub: Any) -> None:
    """Import GPN's package for a GPN checkpoint, which holds no code: the package tells transformers of its classes."""
    try:
        stored = PreTrainedConfig.get_config_dict(name, **hub)[0]
    except OSError:  # loading it tells why
        return
    if stored.get("model_type") not in _GPN_TYPES or stored.get("auto_map") or stored["model_type"] in CONFIG_MAPPING:
        return
    try:
        package = import_module("gpn")
        if hasattr(package, "register_auto_classes"):
            package.register_auto_classes()
        else:
            import_module("gpn.model")
    except ImportError as error:
        raise CorpusError(f"The model {name} needs the package of github.com/songlab-cal/gpn: {error}.") from error
