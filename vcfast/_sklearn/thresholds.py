"""Every threshold by which selection and the estimators decide something, with its reason.

`python -m bench.heuristics` switches the search's rules off in turn.
docs/development/measurements.md has what each one buys.
"""

# Data

# Memory grows as rows times classes, so so many numeric labels of mostly one row each are refused
# as a continuous target. Codes that count from 0 or 1 are likelier to be classes.
MOST_LONE_NUMBERS, MOST_LONE_CODES = 500, 1000
# A subset keeps this many rows of even the rarest class. For a metric that minds rare classes, and
# in a Nyström basis, it keeps this share of what equal classes would have.
LEAST_CLASS_ROWS, RARE_CLASS_SHARE = 5, 0.25
# An origin to measure from need only lie amid the rows.
ORIGIN_ROWS = 64
# Features that vary by less have no squared distances, even in float64.
LEAST_SPREAD = 1e-154
# A kernel's default gamma passes over rows that lie so many times as far out as all but this share.
OUTLIER_FACTOR, OUTLIER_SHARE = 100, 0.05

# Copies never disagree on their label. If this share of the weight does, rows recur by chance.
LEAST_MIXED_SHARE = 0.5
# Columns are coarse if they have so few values. Rows of them that recur by chance fill their grid
# to a row in so many cells, and recur no more often than independent columns predict, but for some
# slack. Larger tables are not examined, since that sorts each column.
FEW_VALUES, CELLS_PER_ROW, CHANCE_SLACK, MOST_COARSE_ENTRIES = 32, 4, 1.25, 2**22
# A row with this share of all weight, and this many times that of the rest of its class, is such as
# a blank record. It will come again, and must not decide the score alone.
HEAVY_SHARE, HEAVY_FACTOR = 0.05, 10

# A row has tight copies if its neighbours up to some rank are this many times nearer than the next.
# Rows on a line have such a gap nearly half of the time, so this share of the rows must have it, or
# else it must raise the nearest neighbour's accuracy by this much.
COPY_GAP, MOST_GAPPED_SHARE, LEAST_COPY_GAIN = 3.0, 0.75, 0.05
# Loose copies show as a mean gap of so many standard errors, unless this share of gaps are ties,
# and disagree on their labels at most this many times as often as the next neighbours.
GAP_ERRORS, MOST_TIED_SHARE, COPY_DISAGREEMENT = 6.5, 0.05, 0.65
# The copies of a row to look for, and the rows to sample, within so many distances.
MOST_COPIES, TIGHT_SAMPLE_ROWS = 200, 64
MOST_LOOSE_COPIES, COPY_SAMPLE_ROWS, MOST_DISTANCES = 10, 512, 2**25
# Copies were made, and are no natural clusters, if this share of the rows have equally many, or if
# this share of some class have none.
MADE_SHARE = 0.6
# From dense rows to sparse, a copy's distance grows by under this power of other neighbours'. Noise
# changes at least this share of the cells in which those differ.
COPY_GROWTH, NOISY_CELL_SHARE = 0.6, 0.9
# A last run of one class may have been appended if chance would give it so seldom.
RUN_CHANCE = 1e-4
# Made rows, appended or jittered, must be nearer than others by so many standard errors.
NEARER_ERRORS = 4
# The radius holds all copies of this share of the rows, and where they are tight, so much more.
COPY_QUANTILE, COPY_SLACK = 0.95, 1.2
# A row is interpolated if a path through it bends by less than this, which allows for rounding, and
# by this many times less than chance gives. A class has such rows if this share of a sample is.
MOST_BEND, BEND_FACTOR, INTERPOLATED_SHARE = 0.05, 20, 0.1
EXACT_BEND = 1e-3  # where chance is not known, as in a sample of a few of many classes
# A segment reaches no further than this share of its class lies.
SEGMENT_REACH = 0.75
INTERPOLATED_CLASSES, INTERPOLATED_SAMPLE_ROWS, LEAST_INTERPOLATED_ROWS = 3, 24, 20
# Finding the sources takes at most so many distances, in about ten seconds.
MOST_SOURCE_DISTANCES = 2**31
# Sources leave only memorising to try, unless they gain this log likelihood over guessing, which
# chance gives, and this share of the loss besides.
LEAST_SOURCE_GAIN, SOURCE_SHARE = 4, 0.01

# Splits

FOLDS = 5  # as in scikit-learn
# More groups are held out in bundles, since scikit-learn's splitter takes them one by one.
MOST_GROUPS = 5000
# Without `cv`, folds are refitted until so many rows are held out: to compare candidates, whose
# differences are small, and to calibrate, which has few parameters.
ROWS_TO_COMPARE, ROWS_TO_CALIBRATE = 8000, 2000
# Rows are rare if they are under this share of the largest class. Folds then replace the span.
RARE_SHARE = 0.1
# If under this share of the rows has another of its class, held-out scores would mislead.
LEAST_HELD_OUT_SHARE = 0.75

# Tables

# A column's numbers identify rows if they never repeat, where measurements would so many times.
ID_REPEATS = 10
# Strings are numbers or dates if no more than so many distinct ones, such as "?", are not.
MOST_GAP_WORDS = 3
# So many levels of a category get an indicator each. With the second many it may get level means.
MOST_INDICATORS, LEAST_AVERAGED_LEVELS = 32, 12
# In standard deviations of a number: the height of an indicator and of a gap's flag, and the spread
# of level means. For the last a rank, which spans 1, has so many.
INDICATOR_SPREADS, GAP_SPREADS, LEVEL_MEAN_SPREADS, RANK_SPREADS = 0.5, 1.0, 0.7, 12**0.5
# Level means are kept if they predict the labels by so many standard errors. They are shrunk as if
# by one of these numbers of rows, and have at most so many features.
LEVEL_ERRORS, PRIOR_ROWS, MOST_CONTRASTS = 2.5, (1, 3, 9, 27, 81), 8

# Column maps

# Beyond this, columns are mostly words or pixels. They are first tried as given, and their ranges
# take the place of their ranks. Beyond the second, ARD has too few rows to learn anything.
MOST_RANKED_COLUMNS, MOST_ARD_COLUMNS = 1024, 8192
# Standardising is tried if the largest spread is so many times the least, and ranks if a column's
# correlation with its ranks is under this. A normal column's is 0.98.
UNEQUAL_SPREADS, SKEWED_CORRELATION = 3, 0.95
# ARD finds only noise on fewer rows in each half. On more rows or values it has stopped gaining.
LEAST_ARD_ROWS, MOST_ARD_ROWS, MOST_ARD_VALUES = 50, 2**16, 2**22
# It takes a step for so many rows, which makes two passes, within these bounds.
ARD_STEP_ROWS, LEAST_ARD_STEPS, MOST_ARD_STEPS = 64, 12, 150
# Repeated splits would soon test every row, so a half takes their test rows up to this share.
LARGEST_HALF = 0.7
# ARD overshoots unless columns are plain noise, so the roots of its scales are tried first.
ARD_POWERS = {"half learned": 0.5, "learned": 1.0}

# Fits

# An exact fit to this many rows takes seconds even if all are support vectors. One to more rows is
# as quick if its rows times its support vectors are no more.
EXACT_ROWS = 40_000
# Smaller pairs of classes are solved natively, many at a time, which is quicker than any basis.
EXACT_PAIR_ROWS = 8192
# Up to here an exact fit is bearable, and takes the place of a basis that exceeds the budget.
BEARABLE_ROWS = 200_000
# For two classes. The Hessians cost the square of the size over the classes, so more get more.
BASIS_ROWS = 2000
# A pair's Hessians take as long as so many more rows would, for each row of its basis.
HESSIAN_ROWS = 35
# An exact fit to so many rows, in a tenth of a second, guides the draw of a basis. That is drawn
# from a pool of so many rows, or so many times its size. A row beyond the pilot's margins keeps a
# small chance, since the pilot is rough.
PILOT_ROWS, POOL_ROWS, POOL_FACTOR, LEAST_CHANCE = 4000, 2**16, 8, 0.01
# A basis is too small if the vote of so many nearest neighbours is right more often than it, by so
# many standard errors, on so many rows among a pool's.
VOTING_NEIGHBOURS, NEIGHBOUR_GAIN, VOTED_ROWS = 5, 2.5, 1000
# An exact fit copies X, which may take this share of the budget.
COPY_SHARE = 0.25
# Of the free memory. The rest is for the allocator and the caller.
USABLE_SHARE = 0.7

# From so many classes on, `predict` first looks for one that wins all of its pairs.
KNOCKOUT_CLASSES = 5

# A model keeps so many training rows to explain by, but of wide ones fewer, down to the second, so
# that they have at most so many values. The mean of a column is then right to 4% of its spread.
SAMPLE_ROWS, LEAST_SAMPLE_ROWS, SAMPLE_VALUES = 512, 64, 2**17
# Explaining a product kernel keeps two doubles for each support vector and column: 1 GiB.
MOST_EXPLAINED_VALUES = 2**26
# A row's Shapley values are refined until they add up to its score within this.
EXPLAINED_ERROR = 1e-8

# Evaluation

# A gap of this share moves a held-out count by a row or so, and takes a third of the steps.
RANKING_TOL = 1e-2
# Well-conditioned candidates are ranked in float32, if the largest centred feature lies here, so
# that squared distances and gamma stay in range.
FLOAT32_FEATURES = 1e-10, 1e12
# Spans cost the cube of a pair's support vectors, and so many take 40 ms. A candidate with
# this many times more is dropped. Under the least, a subset could not keep a few rows a class.
MAX_SUPPORT, SUPPORT_SLACK, LEAST_MAX_SUPPORT = 2048, 1.5, 20
# When all rows' held-out probabilities are asked for, spans are quicker than refits up to so many.
MOST_ASKED_SUPPORT = 4096
# In a refit, the rows of a class that a fold would lack keep next to no weight.
MISSING_CLASS_WEIGHT = 1e-3
# A plot of the calibration has up to so many bins, of at least about so many rows.
MOST_BINS, LEAST_BIN_ROWS = 10, 40
# A multiprocessor solves one problem, so an idle one solves another at no cost. But its span takes
# rows cubed, and past this many rows a span for each multiprocessor would outlast the solves.
FREE_SPAN_ROWS = 1024
# With several classes, a few unlucky rows must not move a class's bias far. With under so many rows
# a class there is no telling at all, and the biases stay near zero.
BIAS_PENALTY, FEW_ROWS_BIAS_PENALTY, FEW_ROWS_PER_CLASS = 2.0, 100.0, 3
# A named metric has plateaus, so the search follows it plus this much of the log loss.
LOG_LOSS_SHARE = 0.25
# A scorer that takes no weights gets rows repeated in proportion, up to so many.
MOST_REPEATED_ROWS = 2**18
# A candidate with this share of the loss of guessing may have missed structure at another scale. It
# has learned enough to steer other grids by if it gains this log likelihood on all its rows.
WEAK_SHARE, INFORMATIVE_GAIN = 0.9, 8
# In standard errors. Under a metric that ignores offsets, they move if held-out accuracy gains so
# much. Else the classifier stays the plain SVM.
OFFSET_GAIN = 1.64

# Search

# The first stage has at most so many rows, where a candidate takes milliseconds, unless that would
# leave small test folds fewer rows than this.
FIRST_ROWS, LEAST_TESTED_ROWS = 1000, 200
# Each stage has so many times the rows of the last. Less than the least is not worth a stage.
GROWTH, LEAST_GROWTH = 4, 1.25
# The shares of the Nyström basis in the last stages. A step on half costs a sixth as much. With
# fewer rows a class than the least, Python would take the time.
BASIS_SHARES, LEAST_BASIS_ROWS_PER_CLASS = (0.25, 0.5), 100
# The stage on the whole basis has so many rows, which take about a minute, but at least so many for
# each row of the basis.
PRIMAL_ROWS, LEAST_ROWS_PER_BASIS_ROW = 2**18, 16
# In standard errors: the gain for which the pattern search moves. In the primal a step is dear.
LEAST_GAIN, LEAST_PRIMAL_GAIN = 0.15, 0.5
# In standard errors behind the leader: how far a grid's inherited start may be to be searched from.
START_ERRORS = 0.25
# And how far another curved family may be to go on to more rows.
RIVAL_ERRORS = 1.0
# Powers of 2 from the median distance to the largest, or the least, from which the data has a
# second scale. Rows on a line or a plane have small distances without having one.
FAR_ABOVE, FAR_BELOW, MOST_OTHER_STARTS = 5, 12, 3
# On the CPU, more bytes of kernel matrices than this are held only to keep the cores busy.
CHEAP_BYTES = 2**27
# Candidates in a batch: enough to fill the cores or a GPU, and few enough that each has a warm
# start nearby. So many solutions are kept for that.
CPU_BATCH, GPU_BATCH, KEPT_STARTS = 16, 64, 32

# Warnings

# The hard margin overfits if this share of so many rows has a nearest neighbour of another class.
NOISY_SHARE, NOISE_ROWS = 0.1, 2000
# Numbers in so many classes are a measurement if this share of so many nearest neighbours differ,
# and yet their order is so correlated.
LEAST_MEASURED_CLASSES, MEASURED_NOISE, MEASURED_ROWS, MEASURED_CORRELATION = 8, 0.5, 500, 0.25
# A basis spans little of sparse rows with so many times as many columns.
WIDE_FOR_A_BASIS = 2
