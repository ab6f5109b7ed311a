import generator_weights
from support import FIRST, pictures


def test_the_weights_vary_between_images_in_every_block_but_the_first(tiny):
    images, labels = pictures(FIRST)
    classifier = tiny().learn(images, labels)
    blocks = generator_weights.record_blocks(classifier, images)

    first_spread, *later_spreads = (generator_weights.size_and_spread(block.weights)[1] for block in blocks)
    assert first_spread == 0  # the class token has not attended to the image yet
    assert min(later_spreads) > 0
    assert len(generator_weights.markdown_table(blocks).splitlines()) == 2 + len(blocks)
