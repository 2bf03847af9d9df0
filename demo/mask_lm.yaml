# Adapts an encoder to a domain's own text: here, requests to a voice assistant. It reads the same snips folder as
# snips.yaml; set MULTIHEAD_DATA to the folder above it.
backbone: google/bert_uncased_L-2_H-128_A-2  # unlike all-MiniLM-L6-v2, it comes with its masked-language head
num_epochs: 3
tasks:
  words:
    type: mask_lm
    train: ${MULTIHEAD_DATA}/snips/train
    dev: ${MULTIHEAD_DATA}/snips/dev
    test: ${MULTIHEAD_DATA}/snips/test
