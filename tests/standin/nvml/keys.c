/* Every key that nvml.script accepts. README.md gives their meanings. */
#include "standin.h"

#define COUNTER "n?nn"
#define CLOCK_DOMAINS "graphics sm mem video"

#define KEY(name, subjects, values) {name, subjects, values, ITEM_NONE, NULL}
#define KEY_PER(item, name, subjects, values) {name, subjects, values, item, NULL}
#define KEY_PER_NAME(names, name, subjects, values) {name, subjects, values, ITEM_NAME, names}

static const struct key keys[] = {
    KEY("driver", SYSTEM, "w"),
    KEY("nvml", SYSTEM, "w"),
    KEY("cuda", SYSTEM, "n"),
    KEY("init", SYSTEM, ""),
    KEY("shutdown", SYSTEM, ""),
    KEY("calls", SYSTEM, "n"),
    KEY("ghosts", SYSTEM, "n"),
    KEY("final", SYSTEM, "n"),
    KEY("host_pid_offset", SYSTEM, "n"),
    KEY_PER(ITEM_SYMBOL, "noise", SYSTEM, "n"),
    KEY_PER(ITEM_SYMBOL, "delay", SYSTEM, "n"),
    KEY_PER(ITEM_SYMBOL, "fail", SYSTEM, "n"),

    KEY("all", GPU | SLICE, ""),
    KEY("uuid", GPU | SLICE, "w"),
    KEY("name", GPU | SLICE | UNIT, "t"),
    KEY("serial", GPU | UNIT, "w"),
    KEY("minor", GPU, "n"),
    KEY("pci", GPU, "w?nn"),
    KEY("vbios", GPU, "w"),
    KEY("capability", GPU, "nn"),
    KEY("architecture", GPU, "n"),
    KEY("persistence_mode", GPU, "n"),
    KEY("start_time", GPU, "n"),
    KEY("compute_mode", GPU, "n"),

    KEY("util", GPU, "n"),
    KEY("mem_util", GPU, "n"),
    KEY("util_buffer", GPU, "n?n*"),
    KEY("busy_with_processes", GPU, "nn"),
    KEY("memory_total", GPU | SLICE, "n"),
    KEY("memory_used", GPU | SLICE, "n"),
    KEY("memory_reserved", GPU | SLICE, "n"),
    KEY("bar1", GPU, "nn"),

    KEY("power", GPU, "n"),
    KEY("energy", GPU, COUNTER),
    KEY("power_limit", GPU, "n"),
    KEY("power_limit_configured", GPU, "n"),
    KEY("power_limit_default", GPU, "n"),
    KEY("power_limit_range", GPU, "nn"),
    KEY("pstate", GPU, "n"),
    KEY("temperature", GPU, "n"),
    KEY_PER_NAME("shutdown slowdown mem_max gpu_max acoustic_min acoustic_current acoustic_max gps",
                 "temperature_threshold", GPU, "n"),
    KEY_PER(ITEM_NUMBER, "fan", GPU, "n"),

    KEY("graphics_clock", GPU, "n"),
    KEY("sm_clock", GPU, "n"),
    KEY("mem_clock", GPU, "n"),
    KEY("video_clock", GPU, "n"),
    KEY_PER_NAME(CLOCK_DOMAINS, "app_clock", GPU, "n"),
    KEY_PER_NAME(CLOCK_DOMAINS, "default_app_clock", GPU, "n"),
    KEY_PER_NAME(CLOCK_DOMAINS, "boost_clock", GPU, "n"),
    KEY_PER_NAME(CLOCK_DOMAINS, "max_clock", GPU, "n"),
    KEY_PER_NAME(CLOCK_DOMAINS, "pstate_clocks", GPU, "nn"),
    KEY("reasons", GPU, "n"),
    KEY("supported_reasons", GPU, "n"),
    KEY_PER_NAME("power thermal sync_boost board_limit low_utilization reliability - - - - "
                 "app_clocks base_clocks",
                 "violation", GPU, COUNTER),

    KEY_PER(ITEM_SCOPED, "field", GPU, COUNTER),
    KEY_PER(ITEM_NUMBER, "field_type", GPU, "n"),
    KEY_PER(ITEM_NUMBER, "field_fails_batch", GPU, "n"),
    KEY("field_conflict", GPU, "nn"),
    KEY_PER(ITEM_NUMBER, "gpm", GPU | SLICE, "n"),
    KEY_PER(ITEM_NUMBER, "xid", GPU, "n?nn"),
    KEY("events", GPU, ""),

    KEY_PER(ITEM_NUMBER, "process", GPU | SLICE, "a?n"),
    KEY_PER(ITEM_NUMBER, "mps_process", GPU | SLICE, "a?n"),
    KEY_PER(ITEM_NUMBER, "graphics_process", GPU | SLICE, "a?n"),
    KEY("processes", GPU | SLICE, ""),
    KEY("process_list_grows", GPU | SLICE, "n"),
    KEY("process_util", GPU, ""),

    KEY("mig_mode", GPU, "nn"),
    KEY("mig_max", GPU, "n"),
    KEY("gi", SLICE, "n"),
    KEY("ci", SLICE, "n"),
    KEY("slices", SLICE, "n"),
    KEY("sm_count", SLICE, "n"),

    KEY("pcie_tx", GPU, "n"),
    KEY("pcie_rx", GPU, "n"),
    KEY("pcie_replays", GPU, COUNTER),
    KEY("pcie_counter_bits", GPU, "n"),
    KEY("pcie_gen", GPU, "n"),
    KEY("pcie_gen_max", GPU, "n"),
    KEY("pcie_width", GPU, "n"),
    KEY("pcie_width_max", GPU, "n"),
    KEY_PER(ITEM_NUMBER, "nvlink", GPU, "n"),

    KEY("ecc_mode", GPU, "nn"),
    KEY_PER_NAME("volatile aggregate", "ecc_corrected", GPU, COUNTER),
    KEY_PER_NAME("volatile aggregate", "ecc_uncorrected", GPU, COUNTER),
    KEY_PER_NAME("volatile aggregate", "dram_corrected", GPU, COUNTER),
    KEY_PER_NAME("volatile aggregate", "dram_uncorrected", GPU, COUNTER),
    KEY("remapped_rows", GPU, "nnnn"),
    KEY_PER_NAME("single_bit double_bit", "retired_pages", GPU, "n"),
    KEY("retired_pages_pending", GPU, "n"),

    KEY("encoder_util", GPU, "n?n"),
    KEY("decoder_util", GPU, "n?n"),
    KEY("encoder_stats", GPU, "nnn"),
    KEY("fbc_stats", GPU, "nnn"),
    KEY_PER(ITEM_NUMBER, "encoder_session", GPU, "nnnnnn"),
    KEY_PER(ITEM_NUMBER, "fbc_session", GPU, "nnnnnn"),

    KEY("id", UNIT, "w"),
    KEY("firmware", UNIT, "w"),
    KEY("psu", UNIT, "nnnt"),
    KEY("led", UNIT, "n?t"),
    KEY_PER(ITEM_NUMBER, "fan", UNIT, "n?n"),
    KEY_PER_NAME("intake exhaust board", "temperature", UNIT, "n"),
    KEY("devices", UNIT, "?n*"),
    {0},
};

const struct dialect script_dialect = {"nvml", keys, NOT_SUPPORTED};
