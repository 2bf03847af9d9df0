# squad2.yaml without the questions that have no answer. These few thousand rows can teach a small encoder to find a
# span, but not to tell when there is none.
backbone: sentence-transformers/all-MiniLM-L6-v2
num_epochs: 1
batch_size: 16
tasks:
  answers:
    type: mrc
    train: ${MULTIHEAD_DATA}/squad2/dev-v2.0.json
    dev_fraction: 0.1
    ops:
      - {type: length_filter, inputs: answers, min: 1}
