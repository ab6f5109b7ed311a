import generator_weights

from support import FIRST, pictures


def test_only_the_blocks_after_the_first_get_weights_that_vary(tiny):
    images, labels = pictures(FIRST)
    classifier = tiny()
    classifier.learn(images, labels)
    blocks = generator_weights.recorded(classifier, list(images))
    first, *later = (generator_weights.size_and_spread(weights)[1] for _, weights in blocks)
    assert first == 0 < min(later)
    assert len(generator_weights.table(blocks).splitlines()) == 2 + len(blocks)
