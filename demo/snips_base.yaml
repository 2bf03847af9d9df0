# snips.yaml on BERT-base, to set beside the scores that JointBERT publishes.
backbone: google-bert/bert-base-uncased
num_epochs: 4
tasks:
  intent:
    type: classify
    train: ${MULTIHEAD_DATA}/snips/train
    dev: ${MULTIHEAD_DATA}/snips/dev
    test: ${MULTIHEAD_DATA}/snips/test
  slots:
    type: sequence_label
    train: ${MULTIHEAD_DATA}/snips/train
    dev: ${MULTIHEAD_DATA}/snips/dev
    test: ${MULTIHEAD_DATA}/snips/test
    head: {crf: true}
