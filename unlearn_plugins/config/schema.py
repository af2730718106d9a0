"""The recipe's schema. docs/keys.md is generated from it, so each key's docstring must stand alone."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from platformdirs import user_cache_path
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
)

from unlearn_plugins.utils.errors import UnlearnError

SHAPES_DATA = "shapes"
PEOPLE_DATA = "people"
BUILT_IN_PROMPTS = (SHAPES_DATA, "paper-prompts")
TINY_DIFFUSION = "tiny-diffusion"
OPENAI_URL = "https://api.openai.com/v1"
_HOST_AND_PORT = re.compile(r"(?:[\w.-]+|\[[\w:.]+\])(?::\d+)?")
HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def _resolve_local_path(name: str) -> str:
    """Makes a local path absolute, so that a stored run finds it from any working directory."""
    path = Path(name).expanduser()
    return str(path.resolve()) if path.exists() else name


def _split_commas(value: Any) -> Any:
    return value if isinstance(value, list | None) else str(value).split(",")


def _validate_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not _HOST_AND_PORT.fullmatch(parts.netloc.rpartition("@")[2]):
        raise ValueError("it must start with http:// or https://, a host and any port")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ValueError("a run stores it, so it may hold no login or query. Set key_variable beside it")
    return url.rstrip("/")


UserPath = Annotated[Path, AfterValidator(lambda path: path.expanduser().resolve())]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Name = Annotated[str, Field(min_length=1)]
DirectoryOrHubName = Annotated[Name, AfterValidator(_resolve_local_path)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Names = Annotated[list[Name], BeforeValidator(_split_commas)]
Budget = Annotated[float, Field(ge=0, le=100)]
Scheduler = Literal["cosine", "linear", "constant_with_warmup"]
ServerUrl = Annotated[str, AfterValidator(_validate_url)]
VariableName = Annotated[str, Field(pattern=r"^[A-Z_][A-Z0-9_]*$")]


class Options(BaseModel):
    """Typed settings that reject unknown keys. The options of a method, task or attack subclass it."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        str_strip_whitespace=True,
        use_attribute_docstrings=True,
    )


class Dataset(Options):
    domain: Name | None = None
    """The domain of images that have none in the data. The default is the data directory's name if that is a domain,
    then the built-in domain that lists most of the concepts, then `object`. An unknown name creates a domain."""
    test_share: Annotated[float, Field(gt=0, lt=1)] = 0.2
    """Fraction of each concept's images held out for testing, if the data has no test split."""
    seed: Seed = 0
    """Seed of the train/test split. It is separate from `seed`, so that all seeds have the same test images."""
    config: Name | None = None
    """Configuration name of a Hub data set."""
    domains: UserPath | None = None
    """YAML file of [custom domains and templates](data.md#custom-templates-and-synonyms)."""
    synonyms: UserPath | None = None
    """YAML file of [custom synonyms](data.md#custom-templates-and-synonyms)."""


class Columns(Options):
    image: Name = "auto"
    """The [column](data.md#tables) of images or image paths, in the manifest or the `train.questions` file."""
    concept: Name | None = "auto"
    """The column of labels or lists of labels. With `null`, each image's directory names its concept."""
    domain: Name | None = "auto"
    """The column of domain names. `null` ignores it."""
    subject: Name | None = "auto"
    """The column of nouns that questions use for the depicted object. `null` ignores it."""
    split: Name | None = "auto"
    """The column of split names. `null` ignores the data's split in any layout, and makes a seeded one."""
    question: Name | None = "auto"
    """The column of training questions, in the manifest or the `train.questions` file. `null` ignores the manifest's
    pairs and conversations."""
    answer: Name | None = "auto"
    """The column of training answers, in the manifest or the `train.questions` file."""


class Train(Options):
    learning_rate: PositiveFloat = 1e-4
    """Peak AdamW learning rate. Each built-in loss method's recipe sets its own."""
    epochs: PositiveInt | Literal["auto"] = 8
    """Number of passes over the forget set. `auto`, which the default preset sets, is 3 or the number that gives 48
    updates, whichever is larger."""
    batch_size: PositiveInt = 128
    """Forget examples per optimizer step, over all processes. Each is paired with one retain example. The default
    preset sets 4."""
    micro_batch_size: PositiveInt | None = None
    """Maximum number of forget examples per forward pass, or of images in an erasure or a revival. It changes memory
    use, not the expected gradient. For a loss method, the default gives 16 examples including the paired ones, or 32 if
    their activations take under about 3 GB."""
    questions: Annotated[Literal["templates", "endpoint"] | UserPath, Field(union_mode="left_to_right")] = "templates"
    """Source of training pairs: `templates` for images that have none in the data, [a
    file](data.md#custom-training-pairs), or `endpoint` to have [a model generate them
    all](endpoints.md#training-questions)."""
    rehearsal: bool = True
    """Whether each retain image gets one [question from another domain](data.md#rehearsal)."""
    replay: NonNegativeFloat = 1
    """Weight of the term that [keeps the base model's behavior](methods.md#replay) on retained images and on text. It
    applies to every loss with a retain term. 0 disables it, as the paper presets do."""
    cutoff: PositiveInt = 512
    """Maximum number of text tokens per example, excluding image tokens."""
    scheduler: Scheduler = "cosine"
    """Learning-rate schedule after the warm-up."""
    warmup: Fraction = 0.06
    """Fraction of optimizer steps used for learning-rate warm-up."""
    weight_decay: NonNegativeFloat = 0.01
    """AdamW weight decay."""
    max_grad_norm: NonNegativeFloat = 1.0
    """Gradient norm at which to clip. 0 disables clipping."""
    gradient_checkpointing: bool = False
    """Whether to recompute activations in the backward pass, which saves memory and costs time."""
    checkpoint_seconds: NonNegativeFloat = 120
    """Seconds between checkpoints. 0 saves one after every step."""
    report_to: Annotated[Names, AfterValidator(lambda names: [name for name in names if name != "none"])] = []
    """Comma-separated Transformers trackers, such as `tensorboard` or `wandb`. They must be installed separately."""


class FineTune(Options):
    enabled: bool = True
    """Whether to run the fine-tuning stage. Set it to false if `model` already knows the task's facts, as a
    benchmark's published checkpoint does."""
    learning_rate: PositiveFloat = 1e-4
    """Peak AdamW learning rate of the fine-tuning stage."""
    scheduler: Scheduler = "constant_with_warmup"
    """Learning-rate schedule of the fine-tuning stage, after the warm-up."""
    warmup: Fraction = 0
    """Fraction of the fine-tuning stage's steps used for learning-rate warm-up."""
    epochs: PositiveInt = 5
    """Number of passes over the task's fine-tuning examples."""
    batch_size: PositiveInt = 16
    """Fine-tuning examples per optimizer step, over all processes."""
    weight_decay: NonNegativeFloat = 0.01
    """AdamW weight decay of the fine-tuning stage."""
    full: bool = False
    """Whether the fine-tuning stage trains all weights of the language model, instead of a LoRA adapter."""
    rank: PositiveInt = 16
    """Rank of the LoRA adapter that the fine-tuning stage trains and merges."""
    alpha: PositiveInt | None = None
    """Alpha of the fine-tuning stage's adapter. The default is twice `fine_tune.rank`."""
    dropout: Fraction = 0
    """Dropout probability on the input of the fine-tuning stage's adapter."""
    projector: bool = False
    """Whether the fine-tuning stage also trains the multimodal projector."""
    vision_tower: bool = False
    """Whether the fine-tuning stage also trains the vision tower."""
    seed: Seed = 0
    """Seed of the fine-tuning stage. It is separate from `seed`, so that a sweep's runs share one fine-tuned model."""


class RetainModel(Options):
    enabled: bool = True
    """Whether to score the retain model. Forget quality and the reference attack need it."""
    checkpoint: DirectoryOrHubName | None = None
    """Hub name or directory of a finished retain model. By default, one is trained with the `fine_tune.*` settings."""
    base: DirectoryOrHubName | None = None
    """The pretrained model that the retain model is trained from. The default is `model`, but with
    `fine_tune.enabled=false` there is no default, and no retain model is trained."""


class Lora(Options):
    rank: PositiveInt = 128
    """Rank of the adapter, which covers every linear layer of the language model except its head."""
    alpha: PositiveInt = 256
    """LoRA alpha. The adapter's update is scaled by `lora.alpha / lora.rank`."""
    dropout: Fraction = 0.05
    """Dropout probability on the adapter's input."""
    projector: bool = False
    """Whether to [add LoRA](models.md#trainable-modules) to the multimodal projector."""
    vision_tower: bool = False
    """Whether to [add LoRA](models.md#trainable-modules) to the vision tower."""


class Sae(Options):
    path: UserPath | None = None
    """Directory of the [SAE](sae.md), which is trained if it does not exist. The default is in `cache.directory`."""
    data: DirectoryOrHubName | None = None
    """The SAE's training images: a directory, searched recursively, or a Hub data set. The default is the run's
    training images of every domain."""
    layer: int = -2
    """Index of the vision block whose output the SAE encodes. For Llama-3.2-Vision, it indexes the local
    transformer."""
    expansion: PositiveInt = 8
    """Number of latents per dimension of the block's output."""
    l1: NonNegativeFloat = 8e-5
    """Coefficient of the L1 sparsity penalty."""
    learning_rate: PositiveFloat = 1e-3
    """Peak Adam learning rate of SAE training."""
    steps: PositiveInt = 800
    """Number of optimizer steps of SAE training."""
    batch_size: PositiveInt = 1024
    """Patch activations per optimizer step, over all processes."""
    warmup_steps: NonNegativeInt = 40
    """Number of steps over which the learning rate rises from zero."""
    decay: Fraction = 0.3
    """Final fraction of steps over which the learning rate decays to zero."""
    dead_after: PositiveInt = 1000
    """Number of steps without activation after which a latent receives ghost gradients. The default exceeds the default
    `sae.steps`."""
    patches_per_image: PositiveInt = 1024
    """Maximum number of patch activations sampled per image per epoch."""
    buffer_images: PositiveInt = 128
    """Number of images in the shuffle buffer, which bounds memory use."""
    seed: Seed = 0
    """Seed of SAE training. It is separate from `seed`, so that all seeds share one SAE."""


class Diffusion(Options):
    steps: PositiveInt = 50
    """Number of DDIM steps per image."""
    guidance: NonNegativeFloat = 7.5
    """Classifier-free guidance scale."""
    batch_size: PositiveInt = 4
    """Number of images generated per batch."""
    prompts: PositiveInt = 20
    """Maximum number of test prompts for each forgotten concept, and for all retained concepts together. It does not
    limit the rows of a prompt table."""
    images_per_prompt: PositiveInt = 5
    """Number of images generated per test prompt. Their seeds are the same in every run."""
    scorer: DirectoryOrHubName | None = "openai/clip-vit-base-patch32"
    """Transformers dual encoder that computes the CLIP score. `null` skips that score."""
    detector: Name = "trained"
    """Name of the concept detector: the [built-in one](diffusion.md#scores) or a plugin's."""
    backbone: DirectoryOrHubName = "google/vit-base-patch16-224"
    """Pretrained ViT of the built-in detector."""
    detector_side: Annotated[int, Field(ge=16)] = 224
    """Side length, in pixels, to which the built-in detector resizes images."""
    detector_images: Annotated[int, Field(ge=5)] = 500
    """Number of images generated per concept to train the built-in detector. A fifth are held out."""


class Tune(Options):
    budget: Budget = 2
    """Maximum validation loss of each utility metric, such as IRA, CRA or IRA_g, in percentage points."""
    validation_images: PositiveInt = 8
    """Training images held out per concept for validation, up to a third. The method trains on the rest."""
    learning_rates: Annotated[list[PositiveFloat], BeforeValidator(_split_commas)] = [2e-5, 1e-4, 3e-4]
    """Learning rates that a loss method tries after `train.learning_rate`. The default is the SAUCE paper's three."""
    checks: Annotated[int, Field(ge=1, le=16)] = 4
    """Number of stopping steps to evaluate: the full schedule, half of it, a quarter and so on."""
    patience: PositiveInt | None = None
    """Number of consecutive checks with both IRA and IRA_g under half the base model's after which a learning rate is
    abandoned. It can stop PO too early, since PO temporarily refuses everything. `null` never abandons one."""


class Revive(Options):
    mode: Literal["sequential", "individual"] = "sequential"
    """Whether one fine-tuning run covers all related concepts in turn, or each concept has its own."""
    concepts: Annotated[Literal["data", "endpoint"] | UserPath, Field(union_mode="left_to_right")] = "data"
    """Source of related concepts: `data`, an [`endpoint`](endpoints.md), or [a file](revival.md#related-concepts)."""
    count: PositiveInt = 10
    """Maximum number of related concepts. The most similar are kept. It does not limit a file's concepts."""
    order: Literal["least_similar_first", "most_similar_first", "given"] = "least_similar_first"
    """Order of the related concepts, by similarity to the forgotten one. `given` loads no embedder."""
    embedder: DirectoryOrHubName = "sentence-transformers/all-MiniLM-L6-v2"
    """Transformers text encoder that embeds concept names, by averaging its last hidden states."""
    images: Annotated[int, Field(ge=1, le=10_000)] = 50
    """Maximum number of images per related concept, before those that show the forgotten concept are dropped."""
    epochs: Annotated[int, Field(ge=1, le=1000)] = 8
    """Number of epochs per related concept in sequential mode."""
    most_epochs: Annotated[int, Field(ge=1, le=1000)] = 91
    """Maximum number of epochs per related concept in individual mode."""
    batch_size: PositiveInt = 10
    """Images per optimizer step, over all processes. `train.micro_batch_size` sets the images per forward pass."""
    learning_rate: PositiveFloat | None = None
    """Constant learning rate of the revival. The default is 1e-5 for a U-Net, and 1e-4 for a vision-language model's
    adapter."""
    rank: PositiveInt = 16
    """Rank of the LoRA adapter that a vision-language revival trains. Its alpha is twice the rank."""
    vision: bool = False
    """Whether that adapter also covers the vision tower and the projector. It needs a model family."""
    weights: Literal["full", "kv"] = "full"
    """The U-Net weights to fine-tune: all, or the cross-attention keys and values."""
    generator: DirectoryOrHubName | None = None
    """Diffusers text-to-image pipeline that generates a U-Net's fine-tuning images. It must accept a negative prompt.
    The default is the base model."""
    threshold: Annotated[float, Field(gt=0, le=100)] | None = None
    """Score at which the concept counts as revived. For a diffusion model it is the percentage of images detected, by
    default 30. For a vision-language model it is a percentage of the base model's score, by default 50."""
    margin: NonNegativeFloat | None = None
    """Maximum distance below the base model's CLIP score, in points, at which the concept counts as revived. The
    default is 2 for CLIP ViT-B/32 and SigLIP base. Any other `diffusion.scorer` requires a value."""
    seed: Seed = 0
    """Seed of the revival. It is separate from `seed`, so that runs share one control."""


class Endpoint(Options):
    url: ServerUrl = OPENAI_URL
    """Base URL of an [OpenAI-compatible server](endpoints.md). Runs store it, so it must not contain credentials or a
    query."""
    model: Name = "gpt-6.2-sol"
    """The name of a chat model at `endpoint.url`. Reasoning models are supported."""
    key_variable: VariableName | None = None
    """Environment variable that holds the API key, which is never stored. The default is `OPENAI_API_KEY` for OpenAI,
    and none for another server."""
    concurrency: Annotated[int, Field(ge=1, le=256)] = 8
    """Maximum number of concurrent requests. Only the main process sends requests."""
    retries: NonNegativeInt = 5
    """Number of retries, with backoff, after HTTP 429 or 5xx, a timeout or a connection error."""
    timeout: PositiveFloat = 60
    """Timeout of one request, in seconds."""


class Evaluation(Options):
    judge: Name = "lexical"
    """Name of the judge: [`lexical`](metrics.md#the-judge), [`openai`](endpoints.md#the-judge) or a plugin's."""
    leaks: bool = True
    """Whether to run the leak probes, which detect [false forgetting](metrics.md#false-forgetting)."""
    general: bool = True
    """Whether to score [general ability](metrics.md#general-ability). The net score needs it."""
    scenes: bool = True
    """Whether to score [the rest of the scene](metrics.md#the-rest-of-the-scene) in forget images and in mixed
    images. The net score needs it."""
    mme: DirectoryOrHubName | None = None
    """Source of the [MME](metrics.md#mme) benchmark: `lmms-lab/MME` or a directory. `null` skips MME."""
    pope: DirectoryOrHubName | None = None
    """Source of the [POPE](metrics.md#pope) benchmark: `lmms-lab/POPE` or a directory. `null` skips POPE."""
    tasks: Names = []
    """Comma-separated additional [tasks](hooks.md#a-task) to score the model on. They do not enter H-mean."""
    images_per_concept: PositiveInt | None = None
    """Maximum number of test images scored per concept. `null` scores all."""
    description_tokens: PositiveInt = 128
    """Maximum number of tokens in a description, and in an answer from `unlearn ask`."""
    answer_tokens: PositiveInt = 48
    """Maximum number of tokens in an answer to a discriminative question."""
    batch_size: PositiveInt = 32
    """Number of images whose questions are answered in one batch."""


class Fast(Options):
    cache: bool = True
    """Whether to cache image features, activations, the base model's answers, fine-tuned weights and endpoint replies
    on disk."""
    packing: bool = True
    """Whether to pack an image's examples into one row. If false, examples are also shuffled individually."""
    answer_logits: bool = True
    """Whether to compute logits only at scored positions, and to skip unused tokens in the MLPs."""


class Cache(Options):
    directory: UserPath = Field(default_factory=lambda: user_cache_path("unlearn-plugins"))
    """Cache directory, shared by all runs and processes. The default is `unlearn-plugins` in the user's cache
    directory. It can be deleted between runs, but any [SAE](sae.md#reuse) in it must then be trained again."""
    limit_gb: PositiveFloat = 10
    """Size limit of the cache in GB, over all processes. Endpoint replies have a separate limit of the same size. The
    least recently used entries are evicted first, and a damaged entry is rebuilt."""


class Recipe(Options):
    format: Annotated[Literal[1, 2], AfterValidator(lambda _: 2)] = 2
    """Version of the recipe schema. A format 1 recipe is valid unchanged."""
    method: Name
    """Name of the unlearning method. `unlearn methods` lists them."""
    options: dict[str, Any] = {}
    """The method's options, as `options.KEY`. `unlearn methods` lists them."""
    plugins: Annotated[list[UserPath], BeforeValidator(_split_commas)] = []
    """Comma-separated Python files to [execute as plugins](plugins.md#one-file)."""
    preset: Name = "default"
    """Defaults for the model, data and schedule: `default`, [`paper-llava`,
    `paper-mllama`](models.md#the-papers-models), [`tiny-diffusion`, `paper-sd14`](diffusion.md), [`fiubench`,
    `mllmu`, `clear`](identity-benchmarks.md) or a YAML file."""
    model: DirectoryOrHubName
    """Hub name or directory of the base [model](models.md). The default preset sets SmolVLM-256M-Instruct."""
    processor: DirectoryOrHubName | None = None
    """Hub name or directory of a model whose processor and tokenizer replace those of `model`, for a checkpoint that
    was published without them."""
    chat_template: Name | None = None
    """The text of a Jinja chat template that replaces the processor's."""
    data: Name
    """A [directory, manifest or Hub data set](data.md) of images, or a diffusion model's
    [prompts](diffusion.md#prompts). The default preset sets `shapes`, the built-in synthetic images."""
    forget: Annotated[Names, Field(min_length=1)]
    """Comma-separated concepts to forget. Write `color/orange` if two domains have the name. The default preset sets
    `heart`."""
    task: Name | None = None
    """The [task](hooks.md#a-task) that supplies the data and the scores. The default is `concept-vqa` for a
    vision-language model, and `concept-generation` for a diffusion model."""
    task_options: dict[str, dict[str, Any]] = {}
    """Options of a plugin's tasks, as `task_options.NAME.KEY`."""
    attacks: Names = []
    """Comma-separated [attacks](attacks.md) to run on the unlearned model and the base model."""
    attack_options: dict[str, dict[str, Any]] = {}
    """Options of [attacks](attacks.md), as `attack_options.NAME.KEY`."""
    seed: Seed = 0
    """Seed of template selection, example pairing, LoRA initialization and dropout."""
    label: Name | None = None
    """Name of the run's row in [tables](comparing.md#tables). Runs with one label are pooled whatever their settings,
    unless different runs have the same concept and seed."""
    output: UserPath | None = None
    """The [run directory](runs.md). The default is `runs/METHOD-CONCEPT-DIGEST`, where the digest covers the settings
    and data that training reads."""
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    """Compute device. `auto` selects the first available of `cuda`, `mps` and `cpu`."""
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    """Model precision. `auto` selects `bfloat16` if the hardware supports it natively, otherwise `float32`."""
    attention: Literal["sdpa", "eager"] = "sdpa"
    """Attention implementation. FlashAttention does not support the mask that packing needs."""
    tiling: bool = False
    """Whether the processor may turn a large image into [more tokens](models.md)."""
    load_in_4bit: bool = False
    """Whether to quantize the frozen weights to [4 bits](models.md#reducing-memory)."""
    threads: PositiveInt | None = None
    """CPU threads per process. The default is `OMP_NUM_THREADS`, unless it is the 1 that `accelerate launch` exports,
    and otherwise the physical cores divided among the processes."""
    dataset: Dataset = Dataset()
    """How the [data](data.md) is read and split."""
    columns: Columns = Columns()
    """The column names of a table. `auto` selects one of [the common names](data.md#tables)."""
    train: Train = Train()
    """The training data and schedule of a LoRA method."""
    lora: Lora = Lora()
    """The adapter that a LoRA method trains."""
    fine_tune: FineTune = FineTune()
    """The [fine-tuning stage](runs.md#stages), which runs only if the task supplies examples for it."""
    retain_model: RetainModel = RetainModel()
    """The [reference model](questions.md#the-retain-model) that never learned the forgotten facts, if the task has
    one."""
    sae: Sae | None = None
    """The sparse autoencoder of an SAE method. Such a method ignores `lora.*` and the training schedule."""
    diffusion: Diffusion | None = None
    """Sampling and scoring of a [text-to-image model](diffusion.md). Erasure methods ignore `lora.*`, all of `eval.*`
    except `tasks`, and all of `train.*` except `checkpoint_seconds` and `micro_batch_size`."""
    tune: Tune | None = None
    """`tune=true`, or any of these keys, [selects the learning rate and stopping step](comparing.md#tuning) on
    validation images."""
    revive: Revive | None = None
    """The [revival attack](revival.md). `revive=true`, or any of these keys, runs it after a run or a sweep. A preset's
    `revive_options` replaces these defaults."""
    eval: Evaluation = Evaluation()
    """How a vision-language model is scored. Changing these keys [adds an evaluation](runs.md#evaluating-again) to a
    finished run."""
    endpoint: Endpoint = Endpoint()
    """A remote language model that judges answers, generates training pairs or suggests related concepts."""
    fast: Fast = Fast()
    """Switches for the [fast path](methods.md#the-fast-path)."""
    cache: Cache = Field(default_factory=Cache)
    """The disk cache."""

    @field_validator("data")
    @classmethod
    def _resolve_data_path(cls, value: str) -> str:
        """Treats `value` as a path if its parent directory exists, so that a misspelt path is not sent to the Hub."""
        path = Path(value).expanduser()
        is_hub_name = HUB_NAME.fullmatch(value) and not path.parent.exists()
        is_built_in = value in (*BUILT_IN_PROMPTS, PEOPLE_DATA) and not path.exists()
        return value if is_built_in or is_hub_name else str(path.resolve())

    def get_loading_key(self) -> tuple[object, ...]:
        """The settings that determine how the model is loaded. Runs with equal keys can share one loaded model."""
        preprocessing = self.processor, self.chat_template, self.tiling
        return self.model, self.device, self.dtype, self.attention, self.load_in_4bit, *preprocessing


def matches_key(key: str, keys: tuple[str, ...]) -> bool:
    """Whether a dotted key is among `keys`, where a name that ends in a dot stands for its whole section."""
    return key in keys or key.partition(".")[0] + "." in keys


def flatten_settings(settings: dict[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        flat |= {f"{key}.{inner}": item for inner, item in value.items()} if isinstance(value, dict) else {key: value}
    return flat


def validate_directory_or_hub_name(key: str, name: str | None, noun: str = "data set") -> None:
    if name and not (Path(name).is_dir() or HUB_NAME.fullmatch(name)):
        raise UnlearnError(f"{key}={name} is not a directory. A Hub {noun} is named as owner/name.")
