/* The cards that a plan can be made for with no GPU. A compute capability fixes the shared memory.
 * The multiprocessors differ from card to card, so each has those of a common one. */
#include "targets/target.h"
#include <stdlib.h>

static const nb_card cards[] = {
    {75, 40, 64 << 10},    /* T4 */
    {80, 108, 163 << 10},  /* A100 */
    {86, 72, 99 << 10},    /* A10 */
    {87, 16, 163 << 10},   /* Jetson AGX Orin */
    {89, 58, 99 << 10},    /* L4 */
    {90, 132, 227 << 10},  /* H100 */
    {100, 148, 227 << 10}, /* B200 */
    {103, 160, 227 << 10}, /* GB300 */
    {110, 20, 227 << 10},  /* Jetson Thor */
    {120, 170, 99 << 10},  /* RTX 5090 */
    {121, 48, 99 << 10},   /* GB10 */
};

enum { DEFAULT_CAPABILITY = 90 };

nb_status nb_card_find(int capability, nb_card *card) {
    nb_label known = {""};
    for (size_t i = 0; i < NB_COUNT(cards); i++) {
        if (cards[i].capability == (capability ? capability : DEFAULT_CAPABILITY)) {
            *card = cards[i];
            return NB_OK;
        }
        nb_label_append(&known, "%s%s", i ? ", " : "",
                        nb_capability_label(cards[i].capability).text);
    }
    return NB_FAIL(NB_ERROR_UNSUPPORTED,
                   "netbuild cannot plan for compute capability %s; it knows %s",
                   nb_capability_label(capability).text, known.text);
}

nb_label nb_capability_label(int capability) {
    nb_label label = {""};
    nb_label_append(&label, "%d.%d", capability / 10, abs(capability % 10));
    return label;
}
