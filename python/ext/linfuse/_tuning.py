"""The numbers that decide how fast code is, and never whether it is right.

Prices are in cycles of one core, and only their ratios matter. Most are round figures for a server
core of the last decade. Those marked *fitted* have no such source, and `benchmarks/fit_costs.py`
fits them to timings. What differs between machines comes from the `Target`.
"""

# --- Dynamic sizes.

TYPICAL_SIZE = 256  # What one is taken for: large enough to matter.
LONG_SIZE = 4096  # The same, beside one that is known to be short.
TYPICAL_SHORT_SIZE = 4
LARGEST_GUESS = 1 << 40
FEW_COLUMNS = 4  # Up to so many get a version, with code for each number.
FEW_ROWS = 16  # So do this many rows of a contraction, which do not pay for packing.
FEW_DECODING_ROWS = 3  # And this many, which decode their weights in registers.
MOST_EXACT_OPS = 10  # A kernel with no more ops in its bodies gets a version for each number.
LONG_STATIC_WORK = 8  # A kernel with so many static iterations has no version for few columns.
MOST_DECIDING_SIZES = 3  # Each doubles the versions of a kernel.
LEAST_VERSION_WORK = 1 << 14  # Iterations. Any version is quick on fewer.

# --- Prices of arithmetic. Two vector ops and two loads start in a cycle, of four instructions.

VECTOR_OP = 0.5
LOAD = 0.5
STORE = 1.0
INSTRUCTION = 0.25
UNHIDDEN_BROADCAST = 0.25  # What arithmetic does not hide of loading one element into all lanes.
LATENCY = 4.0  # Until an accumulator can be used again.
SLACK = 1.0  # A block with just enough accumulators never makes up for a late load.
SLOW_OPS = {"arith.divf": 11.0, "math.sqrt": 16.0, "math.rsqrt": 8.0}
MATH_FUNCTION = 10.0
SCALAR_DIVISION = 8.0  # No target divides a vector of integers.
SCALAR_LOOPS = 3.0  # How much longer an op takes in scalar loops than its arithmetic alone.

# --- Prices of moving lanes.

SHUFFLE = 1.0
GATHERED_LANE = 1.0
TRANSPOSED_VECTOR = 5.0
COPIED_VECTOR = 2.0
HORIZONTAL_REDUCTION = 8.0
CROWDED_SETS = 1.5  # How much longer a register block takes if its rows evict each other.
LONE_CHAINS = 1.25  # The same if its math functions have few vectors to interleave.
BLOCK = 6.0  # Entering a register block's loop, and leaving it.
UNROLLED_VECTOR = 1 / 2000  # A surcharge, so that longer code has to be worth compiling.

# --- Memory. Rates are in bytes a cycle, by where the data is.

L1_RATE = 96.0
L2_RATE = 28.0
LOCAL_L3_RATE = 16.0
SHARED_L3_RATE = 7.0
MEMORY_RATE = 4.0
WRITE_BACK = 2.0  # A line of a large result is fetched before it is written, and sent back after.
LINE_BYTES = 64
PAGE_BYTES = 4096
WAY_BYTES = 4096  # Addresses a multiple of this apart share a set of L1.
ALIASING_BYTES = 1024  # Rows a multiple of this apart fall into too few sets.
PENDING_STORE_BYTES = 224  # How far back a stream of non-temporal stores is still on its way.
LONG_RUN_BYTES = 4096  # The hardware prefetcher finds such a stream by itself.
STREAMS = 8  # How many it follows at once.

# --- Shares of a cache. These say what a large array is.

RESIDENT_SHARE = 1 / 2  # An array of up to this share stays in a cache beside its neighbours.
PANEL_SHARE = 1 / 4  # What a packed panel may take, beside what streams past it.
L1_SHARE = 3 / 4  # What a microkernel may fill of L1.
UNCACHED_SHARE = 2  # No part of an input this much larger than L2 is still there.
LEAST_STREAM_BYTES = 64 << 10  # A smaller input is not worth prefetching.

# --- Prices of tiles and threads.

RUN_BYTES = 384.0  # Fitted. Each jump in memory costs as much as reading this.
PACKED_VECTOR = 3.8  # Fitted. Packing an operand of a contraction, once for each tile.
PANEL_BYTE = 0.02  # Fitted. Fetching one that is laid out in panels already.
PACKED_PAGE = 250.0  # Fitted. Each step to another page while packing from memory.
UNHIDDEN = 0.3  # Fitted. The part of the lesser of computing and waiting that the greater shows.
BURST_BYTES = 8 << 10  # What a core has on its way to or from memory, while it goes on.
STRAGGLER = 0.25  # The part of a tile for which the other threads wait at the end.
MICROKERNEL = 40.0  # Starting one op on one tile.
KERNEL = 1000.0  # Starting a kernel, on data that another core may hold.
FORK = 4000.0  # Handing tiles to other threads, and waiting for them.
# What an export for a named CPU is tuned for. The exporting machine's cores say nothing of it.
EXPORT_THREADS = 8

# --- Elementwise fusion. Beyond these, a body spills its registers and takes long to compile.

MOST_BODY_CYCLES = 32 * MATH_FUNCTION
MOST_REPEATED_RELOADS = 4  # What one body may compute again, in stores and loads of a value.
MOST_MERGED_OPS = 128
MOST_EXTRA_RESULTS = 8
MOST_SIBLING_OPS = 32  # In the bodies of reductions that become one.
LEAST_SIBLING_WORK = 1 << 12  # Iterations.

# --- Rewrites on tensors.

MOST_FUSED_INSERTS = 4  # Each part of a concatenation costs every element a test.
DEEPEST_INSERT = 8  # How many ops deep those parts are computed in place, rather than read.
LEAST_DIVISIONS = 64  # By one divisor, to pay for finding its multiplier.
DEEPEST_INVARIANT = 4  # How many ops deep a divisor is followed.
LEAST_HOISTED_OPS = 3  # Behind a position of a gather, to pay for loading it.
LEAST_HOISTED_REUSE = 8
WINDOW_PASS = 3  # Storing the result of part of a window, in steps of its reduction.
MOST_INLINE_ELEMENTS = 64  # A literal of up to this many elements stays in the code.
MOST_CONSTANT_GROWTH = 4  # A constant may outgrow its operands so much, and still be stored.

# --- Narrow weights.

NARROW_SHARE = 3 / 4  # What a decode may read, of the bytes that it gives.
SIDE_SLACK = 3 / 2  # The same for one of its ops, which may read scales beside an equal array.
MOST_WIDENING = 64  # An array that is spread further is a broadcast, or a table.
DEEPEST_DECODE = 32
MOST_UNROLLED_PARTS = 16  # The fields of one stored element.
LEAST_BROADCAST_REUSE = 16  # With fewer columns, the lanes of a contraction run along its rows.
LEAST_FACTORED_STEPS = 4  # Of one accumulator, for a scale to leave their sum.
DECODED_PANEL_VECTORS = 4
MOST_WIDENED_BYTES = 64 << 10  # A constant that a microkernel cannot decode is stored up to this.

# --- Layouts. Below each of these, the copy costs more than it saves.

LEAST_DOT_REUSE = 12  # Uses of each element.
LEAST_PANEL_REUSE = 384
LEAST_DOT_K = 8
LEAST_TRANSPOSED_REUSE = 96
LEAST_TRANSPOSED_K = 64
LEAST_TRANSPOSED_STRIDE_BYTES = 128
LEAST_CHANNELS_LAST_K = 64
LEAST_CHANNEL_LANE_USE = 0.75
NARROWEST_PANEL = 8  # Lanes that cross narrower ones are gathered.

# --- Winograd's algorithm. Prices are in multiplications of a GEMM.

TRANSFORMED_POINT = 5  # Of the image or of the products.
FETCHED_FILTER = 4  # A weight that comes from memory, as far as the products do not hide that.
TRANSFORMED_FILTER = 112  # One that each call has to test, transform and pack.
UNFUSED_ELEMENT = 12  # The passes that test the image, and that follow the convolution.
WINOGRAD_KERNELS = 1 << 20  # Starting those, and a margin for compiling two versions.

# --- Kernels and their tiles.

MOST_KERNEL_ARRAYS = 256  # Pricing and compiling a kernel take time by the square of its size.
FUSION_MARGIN = 1.01  # Prices are rough, and a tie goes to fusing, which also saves memory.
CLOSE_CALL = 0.1  # A fusion that changes the price by less is priced at other sizes too.
TILE_ROW_BYTES = 256  # The narrowest tile of a contraction's result that suits any register block.
NEGLIGIBLE = 256  # An array so many times smaller than another need not fill whole vectors.
TILES_PER_THREAD = 4  # With fewer, narrower tiles are worth a look.
HIDING_ROWS = 192  # Up to so many, a contraction computes too little to hide the packing.
SEARCH_RISE = 1.5  # The search for tile sizes goes on until the price has risen this much.
# Dynamic sizes are priced as guessed, grown to about so many iterations in all, and shrunk.
LARGE_PROBLEM = 1 << 24
LEAST_GROWTH = 8
SHRINKAGE = 8
EXAMPLE_WEIGHT = 4  # How much more the price at an example counts.
LEAST_THREADED_COPY_BYTES = 64 << 10  # One thread copies less before another would have started.
SCALAR_GRAIN = 4096  # A tile of the program's own, with no loop in it, takes about a nanosecond.
LEAST_HASTY_CALLS = 32  # An entry point that calls so many kernels is compiled without optimizing.
LEAST_HASTY_LOOPS = 100  # So is one with so many loops around kernels.
STACK_TEMPORARY_BYTES = 4 << 10  # A larger tile does not notice the arena's few nanoseconds.

# --- Split reductions.

PART_ITERATIONS = 1 << 16  # It is fixed, so that the bits do not depend on the threads.
SELECTION_ITERATIONS = 256  # An argmax fills its lanes with parts, so it wants many of them.
LEAST_PART_STEPS = 64
LEAST_PARTS = 4
LEAST_BAND = 8  # Rows, for each of which a row of partial results is stored.
DEEPEST_BAND = 16  # The arrays before a reduction of columns among which one of rows is sought.
LEAST_UNORDERED_SEARCH = 1024  # Steps of a maximum, to pay for a test of its result.
# With more results than these, the tiles of the output are work enough for the threads.
MOST_SPLIT_COLUMNS = 1024
MOST_SPLIT_ROWS = 4

# --- Attention in one sweep.

MOST_REPEATED_OPS = 24  # A mask or an operand of up to so many is computed block by block.
KEY_BLOCK = 128  # Its scores for as many queries stay in L2, and rescaling the sums is rare.
SHORT_KEY_BLOCK = 96  # For the least tile. More keys would push its scores out of L1.
SHIFT_SLACK = 4.0  # The sums are rescaled once a score exceeds their shift by so much.
LEAST_QUERY_TILE = 32
FEW_QUERIES = 8  # Up to so many that share their keys do not fill the vectors.
LEAST_SWEPT_KEYS = 32
LEAST_SKIPPING_KEYS = 512  # To pay for a sweep that gains only by the blocks that it skips.
BLOCKS_PER_MASKED_ROW = 16  # Half of each block on a diagonal is computed in vain.
SWEPT_STEP = 0.1  # A multiplication and an addition.

# --- Register blocks.

MOST_UNROLLED_OPS = 160  # A larger block only makes the compile slower.
MOST_BLOCK_ROWS = 14
WIDEST_BLOCK = 8  # The vectors of a block with one row, which are accumulators enough.
MAP_VECTORS = {4: 4, 24: 2}  # The vectors in the block of a map, by the most ops in its body.
INTERLEAVED_VECTORS = 4  # Without AVX-512, a math function is longer than a core looks ahead.
LONGEST_OVERLAPPED_CHAIN = 20  # So are more float ops than these, of which each needs the last.
STEPS_APART = 3  # The multiply-adds by which one of those may get ahead of the others.
LONGEST_UNROLLED = 7  # Steps of a reduction, as along a filter, whose windows then share loads.
LEAST_SHARED = 9  # The registers in which such steps keep their operands, as for a 3x3 filter.
MOST_BORDER_OPS = 32  # A branch at a border gets code for the vectors that do not cross it.
LONGEST_BORDERED_ROW = 32  # The vectors of a row with such borders that is unrolled.
SHARING_ROWS = 4  # Of a gather, which compute their positions once.
MOST_SHARING_OPS = 256
MOST_BY_LANE_OPS = 2  # The body of a loop over K that is unrolled by the lanes of a vector.
LONGEST_SHUFFLED_STRIDE = 4  # Lanes up to this far apart move in whole vectors.

# --- Short rows, across which the lanes run.

MOST_COLUMNS = 16  # As of a 4x4 matrix. Without AVX-512 there are no more registers.
MOST_COLUMN_OPS = 1024  # In a register block that spans the columns.
MOST_REDUCED_COLUMNS = 7
MANY_ROWS = 256

# --- Long float sums, in steps of one accumulator. A GEMM is then as accurate as a BLAS.

LONGEST_CHAIN = 256
LONGEST_CONTINUED_CHAIN = 16  # That starts from an earlier sum, as in a loop over blocks.
PART_STEPS = 128  # Of one that is longer.

# --- Cache blocks and packing.

PACKING_REUSE = 24  # Packing a contiguous operand pays once each element is used so often.
SHORT_COLUMN = 4 * STREAMS  # A reduction walks down so many rows in one go.
LONG_COLUMN = 128  # More rows than this, with few to a page, outgrow the TLB.
SHORTEST_TRANSPOSE = 8
WIDEST_TRANSPOSE = 16  # A square of more lanes does not fit the registers.
TRANSPOSED_ROW = 256  # Both sides of a transposition then move in runs of about 1 kB.
MANY_LINES = 32  # The partial lines at the ends of a row this long do not matter.

# --- Prefetching.

BYTES_IN_FLIGHT = 2304  # About what a core reads while one line arrives from memory.
LEAST_LEAD_BYTES = 384  # Of one among many streams.
LEAD_ROWS = 2
PANEL_LEAD = 8  # Steps of K while a line arrives from L2.
COPY_LEAD = 8  # Rows of a copy while one arrives from memory.
PREFETCH_STEPS = 16  # The fewest steps of K between two rounds of requests.
ROUND_BYTES = 512  # They lie further apart, until a register block asks for so much in one.
MOST_REQUESTS = 16  # In one round.
