# Ranks the sentences that might answer a question. The files come from https://github.com/galsang/ABCNN;
# put them in a folder named wikiqa, and set MULTIHEAD_DATA to the folder above it.
backbone: sentence-transformers/all-MiniLM-L6-v2
num_epochs: 1
tasks:
  answers:
    type: match
    train: ${MULTIHEAD_DATA}/wikiqa/WikiQA-train.txt
    test: ${MULTIHEAD_DATA}/wikiqa/WikiQA-test.txt
    dev_fraction: 0.1
    text: [0, 1]
    label: 2
