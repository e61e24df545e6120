import numpy as np

from subtools.egs.augmentation.spec_augment import draw_masks
from subtools.egs.settings import AugmentSettings


def masked(kind, **settings):
    chunks = np.ones((300, 100, 40), np.float32)
    for seed, chunk in enumerate(chunks):
        draw_masks(chunk.shape, AugmentSettings(aug=kind, aug_params=settings), np.random.default_rng(seed)).apply(
            chunk
        )
    return chunks


def test_a_frequency_mask_keeps_the_sum_and_works_without_time_masks():
    chunks = masked("specaugment", frequency=0.2, frame=0, rows=1)
    assert set((chunks == 0).all(1).sum(1)) == set(range(9))
    np.testing.assert_allclose(chunks.mean((1, 2)), 1, rtol=1e-5)


def test_time_masks_and_cutout_do_not_rescale():
    spans = masked("specaugment", frequency=0, frame=0.1, cols=3, random_cols=False)
    assert set(np.unique(spans)) == {0, 1}
    assert 20 < (spans == 0).all(2).sum(1).max() <= 30
    holes = masked("cutout", frequency=0.25, frame=0.2) == 0
    assert holes.any(1).sum(1).max() == 10
    assert holes.any(2).sum(1).max() == 20
    np.testing.assert_array_equal(holes.sum((1, 2)), holes.any(1).sum(1) * holes.any(2).sum(1))
