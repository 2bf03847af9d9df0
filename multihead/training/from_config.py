"""Carries out a YAML config with the trainers that a user would build in Python."""

from contextlib import ExitStack
from pathlib import Path

from multihead.backbones.loading import open_backbone
from multihead.config.file import ConfigFile
from multihead.distributed.collectives import get_world
from multihead.runs.folder import RunFolder
from multihead.runs.layout import first_release_tokenizer
from multihead.text.tokenizer import Tokenizer
from multihead.training.data.sets import sources_of
from multihead.training.loop import Result, Session
from multihead.training.setup.building import check_buildable
from multihead.training.setup.planning import PlannedRun, plan_run
from multihead.training.setup.stages import with_stages
from multihead.training.setup.teachers import Splits
from multihead.training.trainer import MultiHeadTrainer, Trainer, keep_defaults_of, start_session


def build_trainer(config: ConfigFile, *, weights: bool = True, tokenizer: Tokenizer | None = None) -> MultiHeadTrainer:
    """A trainer that has no readers yet. Without `weights`, it can only plan. `tokenizer` replaces the backbone's."""
    heads, backbone = config.heads(), open_backbone(**config.backbone_options(), weights=weights, tokenizer=tokenizer)
    trainers = [Trainer(name, backbone, head, **config.task_options(name)) for name, head in heads.items()]
    return MultiHeadTrainer(trainers, **config.run_options)


def plan_config(config: ConfigFile) -> PlannedRun:
    """Reads the data and plans the run, with no weights."""
    run = _plan(config, build_trainer(config, weights=False))
    check_buildable(run)
    return with_stages(run)


def start_config(config: ConfigFile, *, resuming: Path | None = None) -> Session:
    began_with = get_world().run_on_main(lambda: first_release_tokenizer(resuming)) if resuming else None
    trainer = build_trainer(config, tokenizer=began_with)
    if resuming:
        keep_defaults_of(resuming, trainer, get_world())
    return start_session(trainer, lambda: _plan(config, trainer))


def teach_config(config: ConfigFile, session: Session) -> None:
    """Runs only the teachers' stages, if there are any. Their results stay in the output, for `train` to reuse."""
    if session.teachers:
        with ExitStack() as stack:
            session.setup.world.run_on_main(lambda: stack.enter_context(RunFolder(config.output).locked()))
            session.teachers.teach(config.output, config.readers("dev"))


def train_config(
    config: ConfigFile,
    session: Session | None = None,
    output: Path | None = None,
    *,
    resume: bool = False,
    overwrite: bool = False,
) -> Result:
    """Trains into `output`, or else the config's own. `session` is the config's, if it has been started already."""
    splits, output = splits_of(config), output or config.output
    session = session or start_config(config, resuming=output if resume else None)
    return session.train(output, splits, resume=resume, overwrite=overwrite)


def _plan(config: ConfigFile, trainer: MultiHeadTrainer) -> PlannedRun:
    sources = {name: sources_of(name, reader) for name, reader in config.readers("train").items()}
    reference, epochs = trainer.sampling_reference, trainer.num_epochs
    return plan_run(trainer, trainer.trainers, sources, reference, epochs, config.dev_rows, splits_of(config))


def splits_of(config: ConfigFile) -> Splits:
    return {split: config.readers(split) for split in ("dev", "test")}
