"""The built-in model families."""

from unlearn_plugins.vlm.families.idefics3 import Idefics3, SmolVlm2
from unlearn_plugins.vlm.families.llava import Llava
from unlearn_plugins.vlm.families.mllama import Mllama
from unlearn_plugins.vlm.families.qwen import Qwen25Vl
from unlearn_plugins.vlm.family import ModelFamily

FAMILIES: list[ModelFamily] = [Idefics3(), SmolVlm2(), Llava(), Mllama(), Qwen25Vl()]
