"""Constructor arguments are checked against their annotations and remembered, the same from Python and from YAML."""

import functools
import inspect
import typing
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError

from multihead.core.errors import ConfigError, unknown


def _no_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    # A float32 0.29 means 0.29, and not the 0.28999999 that it would widen to.
    return float(str(value)) if type(value).__name__ in ("float16", "float32") else value


_NUMBER = BeforeValidator(_no_flag)
Count = Annotated[int, Field(ge=1), _NUMBER]
Whole = Annotated[int, Field(ge=0), _NUMBER]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False), _NUMBER]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False), _NUMBER]
Share = Annotated[float, Field(ge=0, le=1), _NUMBER]
Rate = Annotated[float, Field(ge=0, lt=1), _NUMBER]


@functools.cache
def parameters(cls: type) -> dict[str, inspect.Parameter]:
    """The named arguments of a class, with those that it passes to its bases through `**options`."""
    found: dict[str, inspect.Parameter] = {}
    for base in cls.__mro__:
        init = vars(base).get("__init__")
        if init is None:
            continue
        if not hasattr(init, "__wrapped__"):
            break
        declared = list(inspect.signature(init).parameters.values())[1:]
        try:
            hints = typing.get_type_hints(init, include_extras=True)
        except NameError:
            hints = {}
        for parameter in declared:
            if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
                found.setdefault(parameter.name, parameter.replace(annotation=hints.get(parameter.name, Any)))
        if all(parameter.kind is not parameter.VAR_KEYWORD for parameter in declared):
            break
    return found


@functools.cache
def _adapter(annotation: Any) -> TypeAdapter[Any]:
    return TypeAdapter(tuple[annotation], config=ConfigDict(arbitrary_types_allowed=True))


def checked(name: str, value: Any, annotation: Any) -> Any:
    """The value as the annotation wants it: "1e-4" becomes a float, for one."""
    try:
        return _adapter(annotation).validate_python((value,))[0]
    except ValidationError as error:
        reasons = (item["msg"].removeprefix("Value error, ").removeprefix("Input ") for item in error.errors())
        raise ConfigError(f"{name} is {value!r:.80}, but {', or '.join(dict.fromkeys(reasons))}.") from None


def check_options(cls: type, options: Mapping[str, Any]) -> dict[str, Any]:
    """Checks some arguments of a class, and reports all their faults at once."""
    known, values, problems = parameters(cls), {}, []
    for name, value in options.items():
        if name not in known:
            problems.append(unknown(f"{cls.__name__} option", name, known))
            continue
        try:
            values[name] = checked(f"{cls.__name__}'s {name}", value, known[name].annotation)
        except ConfigError as error:
            problems.append(str(error))
    if problems:
        raise ConfigError("\n".join(problems))
    return values


def _remembering(init: Callable[..., None]) -> Callable[..., None]:
    signature = inspect.signature(init).parameters
    names = [p.name for p in signature.values() if p.kind is p.POSITIONAL_OR_KEYWORD][1:]

    @functools.wraps(init)
    def wrapper(self: Any, *args: Any, **options: Any) -> None:
        cls: Any = type(self)
        if cls.__init__ is not wrapper:  # a subclass is calling its base, and has been checked already
            vars(self).setdefault("_passed_on", set(options))
            return init(self, *args, **options)
        if len(args) > len(names) or options.keys() & set(names[: len(args)]):
            raise ConfigError(f"{cls.__name__} takes {len(names)} arguments by position. Give the others by name.")
        given = check_options(cls, dict(zip(names, args, strict=False)) | options)
        values = {name: given.get(name, parameter.default) for name, parameter in parameters(cls).items()}
        if missing := [name for name, value in values.items() if value is inspect.Parameter.empty]:
            raise ConfigError(f"{cls.__name__} needs a value for: {', '.join(missing)}.")
        init(self, **given)
        # What the subclass itself fixed for its base is no option of the subclass.
        fixed = vars(self).pop("_passed_on", set()) - given.keys() - signature.keys()
        vars(self)["_arguments"] = {name: value for name, value in values.items() if name not in fixed}
        return None

    return wrapper


class Configurable:
    """A part that can be written down: `type(part)(**part.get_config())` builds its like."""

    # The arguments that are public attributes too. Setting one changes the config.
    _settable: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "__init__" in vars(cls):
            cls.__init__ = _remembering(vars(cls)["__init__"])  # type: ignore[method-assign]

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name in self._settable and name in vars(self).get("_arguments", ()):
            with suppress(ConfigError):  # a subclass may use the name for something else
                vars(self)["_arguments"] = vars(self)["_arguments"] | check_options(type(self), {name: value})

    def get_config(self) -> dict[str, Any]:
        """The constructor's arguments, with every default filled in."""
        return dict(vars(self).get("_arguments", {}))


class Settings(Configurable):
    """Options that are attributes. One that is set is checked as the constructor's argument is, and takes its place.

    `_parsers` turn an option as it is given into the form that its attribute has.
    """

    _parsers: ClassVar[Mapping[str, Callable[[Any], Any]]] = {}

    def __setattr__(self, name: str, value: Any) -> None:
        # The attributes that a user's subclass adds are its own affair.
        declaring = next(base for base in type(self).__mro__ if Settings in base.__bases__)
        if name in parameters(declaring):
            given = check_options(declaring, {name: value})[name]
            value = self._parsers[name](given) if name in self._parsers else given
            # A new dict, since a copy of these settings would share the old one.
            vars(self)["_given"] = vars(self).get("_given", {}) | {name: given}
        super().__setattr__(name, value)

    def get_config(self) -> dict[str, Any]:
        """The options as they are now, with every default filled in."""
        return super().get_config() | vars(self)["_given"]
