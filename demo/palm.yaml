# Question answering, helped by matching and masked language modelling, on PALM's own sample files. They come from
# test/test2/data in https://github.com/PaddlePaddle/PALM; put them in a folder named palm-samples, and set
# MULTIHEAD_DATA to the folder above it. They show the formats, and are too few to learn from.
backbone: sentence-transformers/all-MiniLM-L6-v2
num_epochs: 2
batch_size: 4
sampling_reference: mrqa
tasks:
  mrqa:
    type: mrc
    train: ${MULTIHEAD_DATA}/palm-samples/mrqa/train.json
    dev: ${MULTIHEAD_DATA}/palm-samples/mrqa/dev.json
  match4mrqa:
    type: match
    train: ${MULTIHEAD_DATA}/palm-samples/match4mrqa/train.tsv
    dev_fraction: 0.2
    mix_ratio: 0.5
  mlm4mrqa:
    type: mask_lm
    train: ${MULTIHEAD_DATA}/palm-samples/mlm4mrqa/train.tsv
    mix_ratio: 0.5
    auxiliary: true
