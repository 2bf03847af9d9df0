"""A pretrained model's files and its config, from a folder or from the Hugging Face hub through its cache."""

import contextlib
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from multihead.core.errors import CheckpointError, ConfigError, warn
from multihead.core.files import expand_path
from multihead.core.options import Count, checked
from multihead.core.saved import GRAPH, MANIFEST, TOKENIZER_FILES, WEIGHTS, model_in

# Weights cannot bound the depth alone: layers may share them, and a backbone that only plans has none.
MOST_LAYERS = 1000
Depth = Annotated[Count, Field(le=MOST_LAYERS)]

# A hub's owner cannot have a dot in its name, so "./model" and "../model" are paths.
_HUB_NAME = re.compile(r"([\w-]+/)?\w[\w.-]*", re.ASCII)
_PATIENCE_SECONDS = 15
# These describe the files or their writer, and would be wrong, or private, in a saved run.
_NOT_KEPT = ("_name_or_path", "name_or_path", "auto_map", "dtype", "torch_dtype", "transformers_version")


class Source:
    """The files of a local folder."""

    revision: str | None = None

    def __init__(self, name: str) -> None:
        self.name = name

    def has(self, file: str) -> bool:
        return (Path(self.name) / file).is_file()

    def fetch(self, file: str) -> Path:
        """The place on disk of a file that the source has. All of a source's files lie in one folder."""
        return Path(self.name) / file

    def saved_model(self) -> Path | None:
        """The folder of a model that multihead saved, if the source is one."""
        return None if self.has("config.json") else model_in(Path(self.name))

    def lacks(self, what: str) -> CheckpointError:
        """The error for something that the source turned out not to have."""
        return CheckpointError(f"{self.name} has no {what}")


class Hub(Source):
    """A model on the hub. The hub is asked only about a file that its cache knows nothing of."""

    def __init__(self, name: str, revision: str | None) -> None:
        super().__init__(name)
        self.revision = revision
        self._folder: Path | None = None
        self._listed: set[str] | None = None
        self._failure: CheckpointError | None = None

    def has(self, file: str) -> bool:
        from huggingface_hub import constants, try_to_load_from_cache

        with self._explained():
            cached = try_to_load_from_cache(self.name, file, revision=self._commit)
        if isinstance(cached, str):
            self._folder = self._folder or Path(cached).parent
        if cached is not None:
            return isinstance(cached, str)
        if self._listed is None:
            try:
                self._listed = self._list()
            except CheckpointError as error:
                if self._folder is None:
                    raise
                self._listed, self._failure = set(), error
                if not constants.HF_HUB_OFFLINE:
                    warn(f"The hub did not say whether {self.name} has {file}, so only its cached files are used.")
        if file not in self._listed and self._failure is None:
            self._note_absent(file)
        return file in self._listed

    def fetch(self, file: str) -> Path:
        from huggingface_hub import hf_hub_download

        if self._folder is not None and (self._folder / file).is_file():
            return self._folder / file
        with self._explained():
            path = Path(hf_hub_download(self.name, file, revision=self._commit))
        self._folder = self._folder or path.parent
        return path

    def saved_model(self) -> Path | None:
        """Its owner may have pushed again, so the hub is asked for the newest commit if it can be reached."""
        from huggingface_hub import HfApi, constants, hf_hub_download, try_to_load_from_cache

        with self._explained():
            cached = try_to_load_from_cache(self.name, MANIFEST, revision=self.revision)
            if isinstance(cached, str):
                self._folder = Path(cached).parent
        is_ours = self._folder is not None
        if not is_ours and (self.has("config.json") or self.has("model_config.json") or not self.has(MANIFEST)):
            return None
        try:
            with self._explained():
                newest = HfApi().model_info(self.name, revision=self.revision, timeout=_PATIENCE_SECONDS).sha
            folder = self._fetch_saved(newest)
        except CheckpointError as error:
            if not is_ours:
                raise
            if not constants.HF_HUB_OFFLINE:
                warn(f"The newest {self.name} could not be fetched, so the cached one is used. {error}")
            return self._fetch_saved(self._commit)
        # Only now that the commit is whole may the cache take it for the branch's.
        with self._explained():
            hf_hub_download(self.name, MANIFEST, revision=self.revision)
        return folder

    def _fetch_saved(self, commit: str | None) -> Path:
        from huggingface_hub import hf_hub_download

        with self._explained():
            manifest = Path(hf_hub_download(self.name, MANIFEST, revision=commit))
        for file in (GRAPH if "onnx" in read_json(manifest) else WEIGHTS, *TOKENIZER_FILES):
            with self._explained():
                hf_hub_download(self.name, file, revision=commit)
        return manifest.parent

    def lacks(self, what: str) -> CheckpointError:
        return self._failure or super().lacks(what)

    @property
    def _commit(self) -> str | None:
        """The first file settles the commit, so that a branch which moves cannot give a mix of two."""
        return self.revision if self._folder is None else self._folder.name

    def _list(self) -> set[str]:
        from huggingface_hub import HfApi

        with self._explained():
            info = HfApi().model_info(self.name, revision=self._commit, timeout=_PATIENCE_SECONDS)
        return {file.rfilename for file in info.siblings or ()}

    def _note_absent(self, file: str) -> None:
        """Leaves the mark that the hub's own client leaves after a miss, which spares the next load a request."""
        if self._folder is not None:
            mark = self._folder.parents[1] / ".no_exist" / self._folder.name / file
            with contextlib.suppress(OSError):  # a cache may be read-only
                mark.parent.mkdir(parents=True, exist_ok=True)
                mark.touch()

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # the client's HTTP library, and so its errors, differ between its releases
            raise CheckpointError(self._explain(error)) from None

    def _explain(self, error: BaseException) -> str:
        from huggingface_hub import constants, errors

        if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:
            error = error.__cause__
        status = getattr(getattr(error, "response", None), "status_code", None)
        if isinstance(error, errors.GatedRepoError):
            return (
                f"{self.name} is a gated model. Ask for access at {constants.ENDPOINT}/{self.name}, "
                "then set HF_TOKEN or run `hf auth login`."
            )
        if isinstance(error, errors.RevisionNotFoundError):
            return f"{self.name} has no revision {self._commit or 'main'!r}. Give one of its branches, tags or commits."
        if isinstance(error, errors.HFValidationError) or status in (401, 403, 404):
            at = f" at the revision {self.revision!r}" if self.revision else ""
            return (
                f"{self.name!r} is neither a folder nor a model that the Hugging Face hub will serve{at}. "
                "Check the spelling. For a private model, set HF_TOKEN or run `hf auth login`."
            )
        if isinstance(error, OSError) and error.errno and not isinstance(error, ConnectionError | TimeoutError):
            return f"{self.name} cannot be stored in {constants.HF_HUB_CACHE}: {error}. Set HF_HOME to another place."
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        return (
            f"{self.name} is not a folder or a fully cached model, and the hub at {constants.ENDPOINT} cannot be "
            f"reached ({'HF_HUB_OFFLINE is set' if constants.HF_HUB_OFFLINE else cause}). "
            "Check the network connection, or copy the model's files to a folder and give that as the backbone."
        )


def locate(name: str | Path, revision: str | None) -> Source:
    """A folder wins over a hub model of the same name."""
    try:
        path = expand_path(name)
        is_folder, is_file = path.is_dir(), path.is_file()
    except (OSError, RuntimeError) as error:
        raise CheckpointError(f"The backbone {str(name)!r:.200} cannot be looked up: {error}.") from None
    if is_folder:
        if revision is not None:
            raise ConfigError(f"{name} is a folder, and only a model on the hub has a revision. Leave revision out.")
        return Source(str(path.absolute()))
    if is_file:
        raise CheckpointError(f"The backbone {name} is a file. Give the folder that holds it and its config.json.")
    repo, _, pinned = str(name).partition("@")
    if isinstance(name, Path) or not _HUB_NAME.fullmatch(repo):
        raise CheckpointError(
            f"The backbone's folder {path.absolute()} does not exist. "
            "Give a folder, or a name on the Hugging Face hub such as google-bert/bert-base-uncased."
        )
    return Hub(repo, revision or pinned or None)


def read_json(path: Path) -> dict[str, Any]:
    try:
        found = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise CheckpointError(f"{path} cannot be read as JSON ({error}). Download or copy it again.") from None
    if not isinstance(found, dict):
        raise CheckpointError(f"{path} should hold a JSON object. Download or copy it again.")
    return found


def read_config(source: Source) -> dict[str, Any]:
    """The source's config, flat, with a `model_type` if anything in it names one."""
    file = next((file for file in ("config.json", "model_config.json") if source.has(file)), None)
    if file is None:
        if source.has("model.json") or source.has("config.yaml"):
            raise source.lacks("config.json. It looks like a run of multihead that has not finished.")
        raise source.lacks("config.json. A backbone needs that, its weights and its tokenizer's files.")
    config = _flattened(read_json(source.fetch(file)))
    if "model_type" not in config and (stem := re.match(r"(\w+?)(Model$|For[A-Z])", architecture_of(config))):
        config["model_type"] = stem[1].lower().replace("xlmroberta", "xlm-roberta")
    return {key: value for key, value in config.items() if key not in _NOT_KEPT and not _is_local_path(key, value)}


def architecture_of(config: Mapping[str, Any]) -> str:
    """The name of the class that saved the model, such as BertForMaskedLM, or "" if the config has none."""
    names = config.get("architectures")
    return str(names[0]) if isinstance(names, list) and names else ""


def setting(config: Mapping[str, Any], key: str, annotation: Any, default: Any) -> Any:
    """A value of the config, checked. A key that is absent or null has the default."""
    return default if config.get(key) is None else checked(key, config[key], annotation)


def require(config: Mapping[str, Any], **supported: Any) -> None:
    """Raises if the config gives one of these keys a value other than the only one that is supported."""
    for key, value in supported.items():
        if config.get(key) not in (None, value):
            raise ConfigError(f"{key} is {config[key]!r:.80}, but only {value!r} is supported. Choose another model.")


def _flattened(config: dict[str, Any]) -> dict[str, Any]:
    """PaddleNLP's model_config.json records a constructor's call, with the encoder's own call as an argument."""
    if "init_class" not in config:
        return config
    arguments = config.pop("init_args", None)
    inner = [item for item in [*(arguments if isinstance(arguments, list) else ()), *config.values()] if _is_call(item)]
    outer = {key: value for key, value in config.items() if not _is_call(value)}
    outer["architectures"] = [outer.pop("init_class")]
    return (_flattened(inner[0]) if inner else {}) | outer


def _is_call(value: Any) -> bool:
    return isinstance(value, dict) and "init_class" in value


def _is_local_path(key: str, value: Any) -> bool:
    return key.endswith(("path", "dir")) and isinstance(value, str) and Path(value).is_absolute()
