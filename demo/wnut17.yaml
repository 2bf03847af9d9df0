# Rare named entities in tweets. The three files come from https://github.com/leondz/emerging_entities_17;
# put them in a folder named wnut17, and set MULTIHEAD_DATA to the folder above it.
backbone: sentence-transformers/all-MiniLM-L6-v2
num_epochs: 3
tasks:
  entities:
    type: sequence_label
    train: ${MULTIHEAD_DATA}/wnut17/wnut17train.conll
    dev: ${MULTIHEAD_DATA}/wnut17/emerging.dev.conll
    test: ${MULTIHEAD_DATA}/wnut17/emerging.test.annotated
