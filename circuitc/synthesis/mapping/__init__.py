"""Logic restructuring and technology mapping onto threshold gates, for size or for depth."""

from circuitc.synthesis.mapping.mapping_pass import map_logic, map_logic_by_effort

__all__ = ["map_logic", "map_logic_by_effort"]
