"""The tuned constants of the heads `language` and `ridge`.

They were chosen on validation images. docs/research/accuracy.md has a caveat for those that concern occasions. The
constants that involve texts assume SigLIP's range of cosines.
`benchmarks/ablation.py` measures what each term contributes, by passing a changed `HeadConfig` to the head.
"""

from dataclasses import dataclass

from evergrow.heads.clustering import SEED_TRIALS


@dataclass(frozen=True)
class HeadConfig:
    """The hyperparameters of every stage. The module named above each group has the equations.

    These are not recipe settings, and a model does not store them. Changing a value in the groups from "Shrinkage LDA"
    to "Classes that are known only by name" therefore changes the answers of stored models. That includes trained
    models, except where a comment says otherwise. `occasion_lone_cost` also changes the answers of stored models that
    have occasions.
    """

    # Shrinkage LDA (lda.py)

    min_shrinkage: float = 0.1
    """The shrinkage that remains with any number of photos, as a multiple of the mean variance. It outweighs the
    rounding errors in the running sums, so that the covariance can always be inverted."""
    shrinkage_samples_per_dim: float = 1
    """The covariance is shrunk about halfway when it rests on this number of photos per embedding dimension."""
    shrinkage_samples_per_dim_with_texts: float = 1 / 12
    """The same for a backbone with a text tower. SigLIP does best with less shrinkage than other backbones."""
    prior_variance_share: float = 0.65
    """The prior for the variance within a class, as a share of the variance between the class means."""
    single_class_variance_share: float = 0.16
    """The same prior for a model with one class, as a share of the squared length of that class's mean."""
    min_signal_share: float = 0.1
    """At least this share of the spread between class means is taken to be real, and not sampling error."""

    # From cosines to logits (lda.py and language.py)

    min_class_spacing: float = 0.3
    """The lower limit of the class spacing, which keeps the logits finite when classes coincide."""
    spacing_sample_size: int = 256
    """The default head measures the class spacing on at most this number of classes."""
    spacing_exponent: float = 2
    """The logits are divided by the class spacing to this power."""
    cosine_scale: float = 25
    """The factor from cosines to logits, before the corrections below. It is the default of the recipe key."""
    log_scale_offset: float = 0.3
    """A constant that is added to the logarithm of that factor."""
    log_scale_per_agreement: float = 0.6
    """How much that logarithm falls with the name agreement, because the names then repeat the photos' evidence."""
    log_scale_per_inverse_count: float = 1
    """How much that logarithm falls with the mean of 1 / photos per class, because the class means are then noisy."""
    class_size_correction: bool = True
    """Whether each class's cosine is judged against the cosine that is expected for its number of photos."""

    # Name prior (name_prior.py)

    name_weight: float = 100
    """The weight of the name of a class with one photo, per unit of name agreement."""
    name_weight_decay: float = 1 / 3
    """A name's weight is divided by its class's number of photos to this power."""
    name_mixing_scale: float = 30
    """The factor from cosines to logits in the softmax with which a class borrows other classes' names."""
    own_name_bonus: float = 6
    """The logit that a class's own name gains in that softmax."""
    limit_borrowed_names: bool = True
    """Whether a borrowed name weighs at most as much as for its owner. A model that has trained has no such limit."""
    name_offset_per_agreement: float = 0.7
    """A name counts in favour of its class when a photo's cosine to it exceeds this share of the name agreement."""
    name_offset_per_fit: float = 0.4
    """How much that offset rises for a class whose photos fit its name better than the average class's do."""

    # Novelty (novelty.py)

    distance_weight: float = 0.75
    """The weight of the log distance term."""
    distance_floor: float = 0.05
    """This is added to the relative distance, so that its logarithm stays finite at a class mean."""
    name_novelty_weight: float = 25
    """The weight of the name term, per unit of name agreement."""
    prior_cosine_deviation: float = 0.12
    """The prior for the standard deviation of a photo's cosine to its own class."""
    prior_cosine_photos: float = 3
    """That prior counts as much as this number of photos."""
    max_cosine_deviation: float = 0.4
    """The cosine term is scaled down if its standard deviation would exceed this."""
    deviation_sample_size: int = 64
    """The cosine's standard deviation is measured on at most this number of classes."""
    threshold_offset: float = 0.1
    """The constant part of the novelty threshold."""
    distance_margin: float = 0.5
    """The margin that the threshold allows for the variation of the distance term."""
    threshold_deviations: float = 2.2
    """The margins for the cosine term and the name term, in standard deviations."""
    min_threshold: float = 0.9
    """The lowest threshold for a model with several classes. Some photos show their class only faintly, so each class
    varies most along its own direction. The covariance that all classes share underestimates that variation."""
    novelty_slope: float = 2
    """The slope of the sigmoid that maps a novelty score to the range from 0 to 1."""

    # The photo prior (photo_prior.py). A model that has trained does not use it.

    damping_strength: float = 1000
    """How strongly the directions of camera, light and framing are damped, per unit of their variance."""
    quality_weight: float = 0.33
    """The weight of the allowance for a photo of lower quality than the taught ones."""
    quality_variance_share: float = 0.15
    """A photo's degradation is measured against this share of the variance within a class."""
    prior_degradation: float = 0.006
    """The prior for the degradation of a typical photo, which counts as one photo."""
    subject_weight: float = 8
    """The weight of the term for a photo of an unrelated subject."""
    min_subject_cosine: float = 0.4
    """That term applies below this cosine between a photo and a large class."""

    # Classes that are known only by name (zero_shot.py)

    group_scale: float = 0.45
    """The share of the backbone's text scale that is used to weigh these classes against the classes with photos."""
    photo_class_lead: float = 2
    """On its own mean embedding, a class with photos leads all name-only classes together by this logit."""
    min_photo_class_bonus: float = 0.5
    """A class with photos gains at least this logit, even if its own name already leads."""
    novelty_penalty: float = 1.6
    """The logit that a class with photos loses per unit of a photo's novelty score for that class."""
    gate_novelty_penalty: bool = True
    """Whether that penalty is waived for a photo that fits no name-only class either."""
    min_name_cosine: float = 0.06
    """A photo is unknown to a name-only class if its cosine to the name is below this."""
    name_cosine_margin: float = 0.01
    """That cosine must also exceed the mean cosine of the taught photos to the name by this margin."""
    name_novelty_slope: float = 50
    """The slope of the sigmoid that maps the shortfall of that cosine to the range from 0 to 1."""

    # Subclusters (subclusters.py)

    photos_per_subcluster: int = 8
    """k-means looks for one subcluster per this number of photos."""
    min_subcluster_photos: int = 3
    """k-means dissolves a cluster with fewer photos than this."""
    kmeans_seed_trials: int = SEED_TRIALS
    """The number of candidates that greedy k-means++ compares for each starting centre."""
    free_subclusters: float = 4
    """A class with more subclusters than this is penalised, or it would swallow a small class beside it."""

    min_kind_separation: float = 0.7
    """Photos that were taught as unknown are split into two kinds if the squared distance between the kinds' means,
    without its sampling error, exceeds this share of the variance within a kind."""

    # Deciding which classes to split (calibration.py)

    max_checked_photos: int = 1500
    """At most this number of examples is left out in turn after a change."""
    max_clustered_photos: int = 3000
    """At most this number of examples is clustered."""
    max_clustered_photos_per_class: int = 1500
    """At most this number of examples of one class is clustered."""
    min_split_gain: float = 2
    """Splitting must correct more photos than it breaks, by this number of standard deviations."""
    small_class_photos: int = 10
    """A class with fewer photos than this is small, and leave-one-out cannot show what it gains from a split."""
    dominant_class_ratio: float = 8
    """A class dominates a small class if it has this many times the small class's photos."""
    min_dominant_class_photos: float = 80
    """A dominant class also has at least this number of photos."""

    # Occasions (occasions.py)

    min_neighbour_correlation: float = 0.25
    """The examples come in occasions if consecutive photos of a class deviate from its mean with this correlation."""
    min_neighbour_significance: float = 3
    """That correlation must also be this number of standard errors above 0."""
    min_neighbour_pairs: int = 8
    """The standard error of fewer pairs of consecutive photos than this cannot be trusted."""
    max_neighbour_pairs: int = 300
    """The correlation is measured on about this number of pairs. Each class's mean is taken over as many photos."""
    max_neighbour_pairs_per_class: int = 100
    """This limit keeps one large class from supplying all of those pairs."""
    max_photos_per_sample: float = 10
    """However correlated they are, at most this number of photos counts as one independent sample."""
    occasion_lone_cost: float = 8
    """With strongly correlated photos, up to this much is added to the setting `lone_cost`. A class of one or two such
    photos mostly describes their background, and would take other classes' photos from the same occasion."""
    max_occasion_classes: int = 100
    """At most this number of classes is validated by occasion, so that each has enough photos in the sample."""
    clusters_per_class: int = 3
    """Each class is divided into this number of clusters of similar photos, which are left out in turn."""
    min_examples_per_photo: float = 1.1
    """Whole photos are left out if a photo has, on average, at least this number of boxes of one class."""
    photo_folds: int = 5
    """Each class's photos are then divided into this number of groups, which are left out in turn."""

    # Calibration (calibration.py and leave_one_out.py)

    false_alarm_rate: float = 0.07
    """The share of known photos that the calibrated threshold should call unknown."""
    threshold_prior_photos: float = 10
    """The uncalibrated threshold counts as much as this number of checked photos."""
    min_threshold_shift: float = -0.18
    """Calibration lowers the threshold by no more than this. Taught photos often come from one day and place, so they
    are more alike than later photos will be."""
    burst_false_alarm_rate: float = 0.03
    """The same as `false_alarm_rate`, for bursts. Their validation pools two ways of leaving photos out,
    and one of them may cause all the false alarms. The rate is therefore about half as high."""
    min_occasion_logit_scale: float = 0.45
    """Validation by occasion lowers the logits by no more than this factor. It leaves out the least typical clusters
    on purpose, so it makes more confident mistakes than later photos do."""
    max_occasion_shift: float = 1.25
    """Validation by occasion raises the threshold by no more than this. A class may hold different things that were
    photographed one after the other, and leaving one of them out says nothing about later photos."""
    one_photo_shift: float = 0.9
    """The threshold shift for classes whose boxes are all from one photo. Such a model then calls about as many known
    objects unknown as it would with a single box per class."""
    logit_scales: tuple[float, ...] = (1, 0.8, 0.6, 0.45, 0.3, 0.2, 0.1, 0.03)
    """The factors on the logits that calibration chooses from. None is above 1, because later photos are harder."""
    logit_scale_penalty: float = 3
    """A factor must lower the summed Brier score by this times its squared logarithm."""
    max_suspect_probability: float = 0.02
    """A label is suspect if the other photos give it a probability below this. A photo that is only hard gets more."""
    max_suspect_share_per_rival: float = 0.15
    """That probability must also be below this number divided by the number of other classes. Otherwise every photo
    would be suspect in a model that cannot tell 50 classes apart."""
