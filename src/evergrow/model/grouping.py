"""Grouping unlabelled photos that look alike, so that a user can label a whole group at once."""

import numpy as np

from evergrow.heads.arrays import Indices, Rows, normalised

MIN_LINK_COSINE = 0.25
"""Two groups are joined if the mean cosine between their photos' centred embeddings is at least this."""
MIN_GROUP_PHOTOS = 3
"""Smaller groups are discarded."""
MIN_PHOTOS_TO_SUBDIVIDE = 12
"""A group with at least this number of photos is clustered again, around its own mean, unless it holds all photos."""
MIN_SUBDIVIDED_SHARE = 0.6
"""The subgroups replace such a group if they hold at least this share of its photos."""


def group_similar(embeddings: Rows, centre: Rows) -> list[Indices]:
    """Return groups of rows whose photos look alike. A photo that resembles no others is in no group.

    The largest group comes first, and each group starts with its most typical photo.

    Args:
        embeddings: The photos to group, (photos, width).
        centre: The point from which directions are compared, such as the mean of all available photos, (width,).
    """
    groups = []
    for rows in _average_linkage(normalised(embeddings - centre)):
        if len(rows) < MIN_GROUP_PHOTOS:
            continue
        # Subdividing a group that holds all the photos could repeat without end.
        if MIN_PHOTOS_TO_SUBDIVIDE <= len(rows) < len(embeddings):
            groups += _subdivided(embeddings, rows)
        else:
            groups.append(rows)
    return sorted(groups, key=len, reverse=True)


def _subdivided(embeddings: Rows, rows: Indices) -> list[Indices]:
    """Return the subgroups of a group, or the group itself if it has no clear subgroups.

    Seen from the overall centre, all fruit looks alike. Seen from the mean of the fruit, apples differ from pears.
    """
    members = embeddings[rows]
    subgroups = group_similar(members, members.mean(0))
    grouped_photos = sum(len(subgroup) for subgroup in subgroups)
    if len(subgroups) > 1 and grouped_photos >= MIN_SUBDIVIDED_SHARE * len(rows):
        return [rows[subgroup] for subgroup in subgroups]
    return [rows]


def _average_linkage(directions: Rows) -> list[Indices]:
    """Cluster unit vectors by average linkage, and return each cluster's rows with the most typical first."""
    cluster_of_photo = np.arange(len(directions))
    sizes = np.ones(len(directions), np.float32)
    cosines = directions @ directions.T  # the mean cosine between each pair of clusters
    while len(sizes) > 1:
        np.fill_diagonal(cosines, -1)
        clusters = np.arange(len(sizes))
        nearest = cosines.argmax(1)

        # All pairs of clusters that are each other's nearest can be joined in the same round.
        is_first_of_pair = (nearest[nearest] == clusters) & (clusters < nearest)
        first = np.flatnonzero(is_first_of_pair & (cosines[clusters, nearest] >= MIN_LINK_COSINE))
        if not len(first):
            break
        second = nearest[first]

        # The first cluster of each pair absorbs the second. Its row and its column become weighted means of the two.
        second_share = (sizes[second] / (sizes[first] + sizes[second]))[:, None]
        for view in cosines, cosines.T:
            view[first] += second_share * (view[second] - view[first])
        sizes[first] += sizes[second]

        remaining = np.setdiff1d(clusters, second)
        clusters[second] = first
        cluster_of_photo = np.searchsorted(remaining, clusters[cluster_of_photo])
        cosines = cosines[np.ix_(remaining, remaining)]
        sizes = sizes[remaining]

    groups = []
    for cluster in range(len(sizes)):
        rows = np.flatnonzero(cluster_of_photo == cluster)
        typicality = directions[rows] @ directions[rows].sum(0)
        groups.append(rows[np.argsort(-typicality, kind="stable")])
    return groups
