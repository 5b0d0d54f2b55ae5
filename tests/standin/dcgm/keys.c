/* Every key that dcgm.script accepts. README.md gives their meanings. */
#include "standin.h"

static const struct key keys[] = {
    {"engine", SYSTEM, "", ITEM_NAME, "up down"},
    {"connect", SYSTEM, "", ITEM_NONE, NULL},
    {"paused", SYSTEM, "n", ITEM_NONE, NULL},
    {"calls", SYSTEM, "n", ITEM_NONE, NULL},
    {"final", SYSTEM, "n", ITEM_NONE, NULL},
    {"noise", SYSTEM, "n", ITEM_SYMBOL, NULL},
    {"delay", SYSTEM, "n", ITEM_SYMBOL, NULL},
    {"fail", SYSTEM, "n", ITEM_SYMBOL, NULL},
    {"uuid", GPU, "w", ITEM_NONE, NULL},
    {"frozen", GPU, "n", ITEM_NONE, NULL},
    {"field", GPU | SLICE, "a", ITEM_NUMBER, NULL},
    {"gi", SLICE, "n", ITEM_NONE, NULL},
    {"ci", SLICE, "n", ITEM_NONE, NULL},
    {"slices", SLICE, "n", ITEM_NONE, NULL},
    {0},
};

const struct dialect script_dialect = {"dcgm", keys, NOT_SUPPORTED};
