# atis.yaml on BERT-base, to set beside the scores that JointBERT publishes.
backbone: google-bert/bert-base-uncased
num_epochs: 8
tasks:
  intent:
    type: classify
    train: ${MULTIHEAD_DATA}/atis/train
    dev: ${MULTIHEAD_DATA}/atis/dev
    test: ${MULTIHEAD_DATA}/atis/test
  slots:
    type: sequence_label
    train: ${MULTIHEAD_DATA}/atis/train
    dev: ${MULTIHEAD_DATA}/atis/dev
    test: ${MULTIHEAD_DATA}/atis/test
    head: {crf: true}
