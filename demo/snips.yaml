# Intent and slots together. MULTIHEAD_DATA/snips holds train/, dev/ and test/, each with seq.in, seq.out and label,
# as in the data folder of https://github.com/monologg/JointBERT.
backbone: sentence-transformers/all-MiniLM-L6-v2
num_epochs: 3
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
