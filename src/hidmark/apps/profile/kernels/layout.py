"""How profiles are laid out for their kernels. This module does not import Numba.

Nodes are striped: with Q stripes, node j (from 0) lies in lane j // Q of vector j % Q. A node's predecessor is then
in the same lane of the vector before, and only the first stripe needs its lanes moved.

A *table* is an array of vectors: N_SPANS spans, N_MOVES moves for each stripe, then Q emission vectors for each of
N_CODES residue codes. Span s is the weight of deleting every node of the 2**s lanes below.
A *row* of a recursion holds Q match vectors, then Q insert vectors, then Q delete vectors.
"""

import math

N_CODES = 32
N_SPANS = 5
FLOAT_LANES = 16
WORD_LANES = 32

#: The moves out of a node, in the order of a profile file. ENTER is the move from the begin state. EXIT is all the
#: ways from the match state to the end, through deletes too. REACH is deleting this lane's earlier nodes.
MM, MI, MD, IM, II, DM, DD, ENTER, EXIT, REACH = range(10)
N_MOVES = 10

#: Stands for -inf where scores are averaged, since 0 * -inf is NaN. Its exponential is exactly 0.
IMPOSSIBLE = -1e6

#: The ungapped filter follows this many diagonals of one profile at once, at most.
BAND = 256
#: The search for a genome's seeds follows this many.
SEED_BAND = 128
#: A *pack* holds many profiles side by side, each within one lane, in tiles of this many lanes and nodes.
PACK_LANES, TILE_NODES = 64, 12
#: The integer filters' scores per nat.
BYTE_SCALE, WORD_SCALE = 3 / math.log(2), 500 / math.log(2)
#: HMMER's paths start at these scores. One that overflows its byte or word passes the filter.
BYTE_BASE, WORD_BASE = 190, 12000
#: The integer filters let the flanking states loop for free, and charge this many nats for all the loops.
LOOP_NATS = 3.0

#: Columns of the flanking states' values, one row per residue. SCALE is the log of what the row was divided by.
#: The Backward pass fills the rest: the chances that a domain starts or ends at the residue, and that the residue
#: lies before the first domain, or outside and after it.
FLANK_N, FLANK_J, FLANK_C, FLANK_B, FLANK_E, SCALE, STARTS, ENDS, BEFORE, AFTER = range(10)
N_FLANKS = 10

#: Paths sampled from a region that may hold several domains.
N_SAMPLES = 200
