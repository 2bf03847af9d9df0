# How alike two sentences are, from 0 to 5. The files come from https://github.com/PhilipMay/stsb-multi-mt;
# put them in a folder named stsb, and set MULTIHEAD_DATA to the folder above it.
backbone: sentence-transformers/all-MiniLM-L6-v2
num_epochs: 3
tasks:
  similarity:
    type: regression
    train: ${MULTIHEAD_DATA}/stsb/stsb-en-train.csv
    dev: ${MULTIHEAD_DATA}/stsb/stsb-en-dev.csv
    test: ${MULTIHEAD_DATA}/stsb/stsb-en-test.csv
    text: [0, 1]
    label: 2
