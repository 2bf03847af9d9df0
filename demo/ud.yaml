# Tagging beside parsing, from one treebank and in one encoder pass. The files come from
# https://github.com/UniversalDependencies/UD_English-LinES; put them in a folder named ud-lines,
# and set MULTIHEAD_DATA to the folder above it.
backbone: sentence-transformers/all-MiniLM-L6-v2
num_epochs: 5
tasks:
  parse:
    type: dependency
    train: ${MULTIHEAD_DATA}/ud-lines/en_lines-ud-train.conllu
    dev: ${MULTIHEAD_DATA}/ud-lines/en_lines-ud-dev.conllu
    test: ${MULTIHEAD_DATA}/ud-lines/en_lines-ud-test.conllu
  upos:
    type: sequence_label
    train: ${MULTIHEAD_DATA}/ud-lines/en_lines-ud-train.conllu
    dev: ${MULTIHEAD_DATA}/ud-lines/en_lines-ud-dev.conllu
    test: ${MULTIHEAD_DATA}/ud-lines/en_lines-ud-test.conllu
    label: upos
