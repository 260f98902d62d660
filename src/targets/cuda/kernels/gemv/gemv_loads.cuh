// How a warp of gemv.cu fetches a slice of a tile into one of its stages.
//
// Scales and zero points come the same way as the codes, and lie behind them. A multiprocessor
// answers loads in their order, so an ordinary one would wait for all copies that are under way.

#if HAS_CODES

PARAMETER(int, GROUP); // the weights of a slice that are sure to share a block

// A line's scales or zero points for one slice start at a multiple of ALIGNMENT bytes. They are
// copied with the rest of the words that they lie in, BYTES in all.
template <typename T, int START, int ALIGNMENT, int BYTES>
struct Window {
    static constexpr int SIZE = sizeof(T), PIECE = ALIGNMENT < 4 ? 4 : ALIGNMENT;
    static constexpr int PIECES = BYTES / PIECE, END = START + TILE * BYTES;

    static_assert(BYTES % PIECE == 0 && BYTES >= SLICE / GROUP * SIZE + PIECE - ALIGNMENT);

    INLINE int offset_of(int tile, int line, int slice) {
        return (channel_of(tile, line) * CODE_BLOCKS + (unsigned)slice * SLICE / CODE_BLOCK) * SIZE;
    }

    INLINE void fetch(const char *first, const char *second, char *stage, int tile, int slice) {
#pragma unroll
        for (int turn = 0; turn < TILE * PIECES; turn += 32) {
            const unsigned piece = turn + threadIdx.x % 32, line = piece / PIECES;
            if (TILE * PIECES % 32 && line >= TILE)
                break;
            const char *array = PAIRED && line >= 8 ? second : first;
            const int offset = (offset_of(tile, line, slice) & -PIECE) + piece % PIECES * PIECE;
            const bool exists = offset < CODE_CHANNELS * CODE_BLOCKS * SIZE;
            char *to = stage + START + piece * PIECE;
            if (is_cut_short<T>(offset))
                *(unsigned *)to = load_last_word<T>(array);
            else
                copy_async<PIECE>(to, array + (exists ? offset : 0), exists);
        }
    }

    INLINE const T *find(const char *stage, int tile, int line, int slice) {
        return (const T *)(stage + START + line * BYTES +
                           (ALIGNMENT < PIECE ? offset_of(tile, line, slice) & (PIECE - 1) : 0));
    }
};

PARAMETER(int, SCALE_ALIGNMENT);
PARAMETER(int, SCALE_BYTES);
PARAMETER(int, ZERO_ALIGNMENT);
PARAMETER(int, ZERO_BYTES);

typedef Window<SCALE_TYPE, TILE * 128, SCALE_ALIGNMENT, SCALE_BYTES> Scales;
typedef Window<ZERO_TYPE, Scales::END, ZERO_ALIGNMENT, ZERO_BYTES> ZeroPoints;

static_assert(STAGE_BYTES >= (HAS_ZERO_POINTS ? ZeroPoints::END : Scales::END));
static_assert(SLICE % GROUP == 0 && (CODE_BLOCKS == 1 || CODE_BLOCK % GROUP == 0));

#endif

// Eight lanes take the 128 bytes of a line.
INLINE void fetch_slice(const Arguments &arguments, char *stage, int tile, int slice) {
    const int chunk = threadIdx.x % 8;
    const bool exists = has_k(slice * SLICE + chunk * CHUNK);
    const int offset = exists ? slice * 128 + chunk * 16 : 0;
#pragma unroll
    for (int first = 0; first < TILE; first += 4) {
        const int line = first + threadIdx.x % 32 / 8;
        const char *channel =
            matrix_of(arguments, first).elements + (Bits)(unsigned)channel_of(tile, line) * W_PITCH;
        copy_async<16>(chunk_at(stage, line, chunk), channel + offset, exists);
    }
#if HAS_CODES
    const Matrix first = matrix_of(arguments, 0), second = matrix_of(arguments, 8);
    Scales::fetch(first.scales, second.scales, stage, tile, slice);
    if constexpr (HAS_ZERO_POINTS)
        ZeroPoints::fetch(first.zero_points, second.zero_points, stage, tile, slice);
#endif
}

// The next of a warp's slices to fetch.
struct Cursor {
    int tile, turn;
};

// Every call commits one group of copies, if only an empty one.
INLINE void fetch_next(const Arguments &arguments, char *stage, Cursor &next) {
    const int slice = next.turn * WARPS + threadIdx.x / 32;
    if (next.tile < TILES && has_slice(slice))
        fetch_slice(arguments, stage, next.tile, slice);
    commit_copies();
    next = next.turn + 1 < TURNS ? Cursor{next.tile, next.turn + 1}
                                 : Cursor{next.tile + (int)gridDim.y, 0};
}
