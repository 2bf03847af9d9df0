# Three tasks on one encoder. `intent` and `slots` read the same messages, and so share each pass.
backbone: sentence-transformers/all-MiniLM-L6-v2
num_epochs: 8
batch_size: 16
sampling_reference: intent
optimizer: {lr: 2e-4}
tasks:
  intent:
    type: classify
    train: requests.train.jsonl
    dev: requests.dev.jsonl
    test: requests.test.jsonl
    text: words
    label: intent
  slots:
    type: sequence_label
    train: requests.train.jsonl
    dev: requests.dev.jsonl
    test: requests.test.jsonl
  sentiment:
    type: classify
    train: reviews.train.tsv
    dev: reviews.dev.tsv
    test: reviews.test.tsv
    mix_ratio: 0.25
