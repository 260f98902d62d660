// Instructions of compute capability 9.0: clusters, and wgmma. The emulator runs their PTX too.

MACRO_PARAMETER(WARPGROUPS); // whether wgmma is used
#if WARPGROUPS
MACRO_PARAMETER(ACCUMULATOR_TYPE);
MACRO_PARAMETER(PRODUCT_INSTRUCTION);  // wgmma for one N, as a string
MACRO_PARAMETER(PRODUCT_ACCUMULATORS); // its output operands
#endif

// Every thread of a cluster's blocks arrives, then waits. Arriving publishes its writes.
INLINE void cluster_arrive() {
    asm volatile("barrier.cluster.arrive.release.aligned;" ::: "memory");
}
INLINE void cluster_arrive_relaxed() {
    asm volatile("barrier.cluster.arrive.relaxed.aligned;");
}
INLINE void cluster_wait() {
    asm volatile("barrier.cluster.wait.acquire.aligned;" ::: "memory");
}

// Stores four floats at the place that `local` has in the shared memory of another block.
INLINE void store_to_block(int block, void *local, float a, float b, float c, float d) {
    unsigned remote;
    asm("mapa.shared::cluster.u32 %0, %1, %2;"
        : "=r"(remote)
        : "r"(shared_address(local)), "r"(block));
    asm volatile("st.shared::cluster.v4.f32 [%0], {%1, %2, %3, %4};" ::"r"(remote), "f"(a), "f"(b),
                 "f"(c), "f"(d)
                 : "memory");
}

#if WARPGROUPS

// Makes this thread's writes to shared memory visible to wgmma, ahead of a barrier.
INLINE void publish_tiles() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// Describes rows of 128 bytes, swizzled in groups of eight, from `tile` on.
INLINE Bits describe_tile(const void *tile) {
    return (shared_address(tile) >> 4 & 0x3FFF) | (Bits)1 << 16 | (Bits)(1024 >> 4) << 32 |
           (Bits)1 << 62;
}

INLINE void begin_products() {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}
INLINE void commit_products() {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}
template <int PENDING>
INLINE void wait_for_products() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// Keeps the compiler from moving uses of an accumulator above the wait for it.
INLINE void pin(float &accumulator) {
    asm volatile("" : "+f"(accumulator)::"memory");
}

INLINE void pin(int &accumulator) {
    asm volatile("" : "+r"(accumulator)::"memory");
}

// Starts accumulators[64 x N] += a[64 x 32 bytes] * b[32 bytes x N]. The instruction lists every
// register, so the host spells it out for this N.
template <int BLOCKS>
INLINE void start_product(ACCUMULATOR_TYPE (&accumulators)[BLOCKS][4], Bits a, Bits b) {
    asm volatile("{\n.reg .pred p;\nsetp.eq.b32 p, 1, 1;\n" PRODUCT_INSTRUCTION "\n}"
                 : PRODUCT_ACCUMULATORS
                 : "l"(a), "l"(b));
}

#endif
