# The sentiment of Chinese reviews. The files come from https://github.com/zejunwang1/bertorch; put them in a folder
# named chnsenticorp, and set MULTIHEAD_DATA to the folder above it. The test file has no labels.
backbone: google-bert/bert-base-chinese  # an English vocabulary lacks most Chinese characters
num_epochs: 3
optimizer: {lr: 3e-5}
tasks:
  sentiment:
    type: classify
    train: ${MULTIHEAD_DATA}/chnsenticorp/train.tsv
    dev: ${MULTIHEAD_DATA}/chnsenticorp/dev.tsv
    text: 0
    label: 1
