/* A whole decoder around VOLK's K = 7, rate 1/2 kernel, for benchmarks/coding.py: float32 soft values in, bits out. */
#include <stdint.h>
#include <string.h>
#include <volk/volk.h>

enum { STATES = 64, MEMORY = 6, PIECE = 4096 };

/* `taps` have the newest input lowest. `decisions` holds 8 bytes a step. `kernel` names one of VOLK's versions. */
void decode(const float *soft, long blocks, long steps, const int *taps, float scale, const char *kernel,
            uint64_t *decisions, uint8_t *bits) {
    _Alignas(64) uint8_t metrics[STATES], spare[STATES], branches[STATES], symbols[2 * PIECE];
    for (int k = 0; k < STATES; k++)
        branches[k] = __builtin_parity(2 * (k % 32) & taps[k / 32]) ? 255 : 0;
    for (long block = 0; block < blocks; block++, soft += 2 * steps, bits += steps - MEMORY) {
        memset(metrics, 63, STATES);
        metrics[0] = 0;
        for (long first = 0; first < steps; first += PIECE) {
            long count = steps - first < PIECE ? steps - first : PIECE;
            volk_32f_s32f_convert_8i((int8_t *)symbols, soft + 2 * first, -scale, 2 * count);
            for (long k = 0; k < 2 * count; k++)
                symbols[k] ^= 128;
            memset(decisions + first, 0, 8 * count);
            volk_8u_x4_conv_k7_r2_8u_manual(spare, metrics, symbols, (uint8_t *)(decisions + first), count, 0,
                                            branches, kernel);
        }
        uint64_t state = 0;
        for (long t = steps - 1; t >= MEMORY; t--) {
            uint64_t oldest = decisions[t] >> state & 1;
            bits[t - MEMORY] = oldest;
            state = state >> 1 | oldest << (MEMORY - 1);
        }
    }
}
