"""Control flow, sequences, and how the file is spelled."""

from rocmfix.rules.rule import Rule
from rocmfix.rules.structure import (
    blank_trailing_input,
    external_data_key_order,
    if_branch_shapes,
    loop_state_shape,
    loop_trip_count,
    nested_control_flow,
    optional_operator,
    scan_form,
    sequence_operator,
    sparse_constant,
    subgraph_name_clash,
)

RULES: tuple[Rule, ...] = (
    sparse_constant.RULE,
    external_data_key_order.RULE,
    subgraph_name_clash.RULE,
    nested_control_flow.RULE,
    sequence_operator.RULE,
    optional_operator.RULE,
    if_branch_shapes.RULE,
    loop_trip_count.RULE,
    loop_state_shape.RULE,
    scan_form.RULE,
    blank_trailing_input.RULE,
)
