"""The registry of the kinds of dataset that an encoder takes.

To add one, write a module with a subclass of `Input`, and list that in `INPUTS`.
"""

from tfseq.encoder.inputs import Input
from tfseq.encoder.kinds.arrays import ArrayInput
from tfseq.encoder.kinds.audio import AudioInput
from tfseq.encoder.kinds.conversations import ConversationInput
from tfseq.encoder.kinds.pairs import PairInput
from tfseq.encoder.kinds.scalars import LabelInput, NumberInput
from tfseq.encoder.kinds.tags import TagsInput
from tfseq.encoder.kinds.text import TextInput
from tfseq.encoder.kinds.token_ids import TokenIdsInput

# A dataset goes to the first that describes it, so special kinds stand before general ones.
INPUTS: tuple[type[Input], ...] = (
    TextInput,
    TokenIdsInput,
    ConversationInput,
    PairInput,
    TagsInput,
    LabelInput,
    NumberInput,
    AudioInput,
    ArrayInput,
)
