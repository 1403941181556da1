"""What every target shares: simplification, layout, fusion, strided views, the memory plan and the scalar program."""
