# Answers a question from a paragraph, or says that it cannot. The file, about half of SQuAD 2.0's dev set, comes from
# https://github.com/chrischute/squad; put it in a folder named squad2, and set MULTIHEAD_DATA to the folder above it.
# Scores on a held-out part of it are not comparable with published ones.
backbone: sentence-transformers/all-MiniLM-L6-v2
num_epochs: 1
batch_size: 16
tasks:
  answers:
    type: mrc
    train: ${MULTIHEAD_DATA}/squad2/dev-v2.0.json
    dev_fraction: 0.1
