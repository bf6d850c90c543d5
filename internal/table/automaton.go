package table

// MaxPath is the length in bytes of the longest path that can be judged.
const MaxPath = 4095

// A move or an outcome is a label byte and two fields of this width.
const (
	fieldBits = 28
	fieldMask = 1<<fieldBits - 1
)

// OneMove in a state's row says that the row is a single cell: the move on
// every byte for which the state has none of its own.
const OneMove = 1 << (fieldBits - 1)

// State is a state of the automaton.
type State struct{ Base, Row uint32 }

// Move encodes the move into s on the byte label.
func (s State) Move(label byte) uint64 { return pack(label, s.Base, s.Row) }

// Outcome is what holds for the paths that end in a state.
type Outcome struct {
	// Record is the place of the state's decisions, one for each Access.
	Record uint32
	// Class is equal for two states exactly when every continuation of their
	// paths, the empty one too, is blocked, killed and guarded alike, whichever
	// rules do it. Audited rules don't count. A directory may be renamed only
	// within a class.
	Class uint32
}

// Cell encodes o.
func (o Outcome) Cell() uint64 { return pack(0, o.Record, o.Class) }

func pack(label byte, low, high uint32) uint64 {
	return uint64(label) | uint64(low)<<8 | uint64(high)<<(8+fieldBits)
}

func unpack(cell uint64) (low, high uint32) {
	return uint32(cell>>8) & fieldMask, uint32(cell >> (8 + fieldBits))
}

// Outcome runs the automaton over an absolute path, as the kernel does. The
// path has no NUL byte, and no final slash unless it is the root.
func (t Table) Outcome(path string) Outcome {
	base, row := unpack(t[CellStart])
	for _, c := range []byte(path) {
		cell := t[base+uint32(c)]
		switch {
		case byte(cell) == c:
		case row&OneMove != 0:
			cell = t[row-OneMove]
		default:
			cell = t[row+uint32(c)]
		}
		base, row = unpack(cell)
	}
	record, class := unpack(t[base])
	return Outcome{Record: record, Class: class}
}

// Decide returns the decision on one access to path.
func (t Table) Decide(path string, access Access) Decision {
	return t.Decision(t.Outcome(path).Record + uint32(access))
}
