"""Finding our collators inside a user's own."""

import gc
from functools import partial
from types import FunctionType, MethodType

from polycorpus.collators.base import CorpusCollator


def collators_in(wrapper: object, depth: int = 3) -> list[CorpusCollator]:
    """Return our collators inside `wrapper`: users wrap them in functions and objects of their own."""
    if isinstance(wrapper, CorpusCollator):
        return [wrapper]
    if not depth or not callable(wrapper):
        return []
    held = [*getattr(wrapper, "__dict__", {}).values()]
    if isinstance(wrapper, FunctionType):
        held += [*gc.get_referents(*wrapper.__closure__ or ()), *(wrapper.__defaults__ or ())]
        held += map(wrapper.__globals__.get, wrapper.__code__.co_names)
    elif isinstance(wrapper, partial):
        held += [wrapper.func, *wrapper.args, *wrapper.keywords.values()]
    elif isinstance(wrapper, MethodType):
        held += [wrapper.__self__, *getattr(wrapper.__self__, "__dict__", {}).values()]
    return [collator for member in held for collator in collators_in(member, depth - 1)]
