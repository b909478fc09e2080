# Conversations, packed, with the loss on the assistant's turns. Paths are relative to this file.
# examples/chat.py trains on such batches, and `tfseq peek` shows which tokens are learnt.
#
#   data = tfseq.build("hparams/chat.yaml")
#   inputs = ("input_ids", "segment_ids", "positions")
#   model.fit(data.for_keras(inputs, "label_ids", "label_weights"))
type: MonoTextData
dataset:
  files: sample/chat.jsonl
  column: messages  # or [prompt, completion]
  # For a pretrained model, name it here, as HuggingFaceTB/SmolLM2-135M-Instruct, and set
  # chat_template to true.
  tokenizer: bytes
  chat_template: |
    {% for message in messages %}
    {{ bos_token }}{{ message.role }}: {{ message.content }}{{ eos_token -}}
    {% endfor %}
    {% if add_generation_prompt %}{{ bos_token }}assistant: {% endif %}
  train_on: assistant  # or last, or all
  max_seq_length: 256
batching:
  type: packed
  length: 256
batch_size: 16  # rows
outputs: [input_ids, label_ids, label_weights, segment_ids, positions]
seed: 1
