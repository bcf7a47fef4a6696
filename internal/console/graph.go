package console

import (
	"cmp"
	"fmt"
	"math/big"
	"slices"
	"strings"

	"github.com/stepform/stepform/internal/text"
)

// The graph of stacks runs from left to right. Each stack hangs from one of
// those before it, as in an outline, so that 200 stacks grow downwards and keep
// their size. An edge that a longer path implies is left out, and one that
// skips a column gets a lane, so that it crosses no box.

// Sizes in pixels. A label is set in a font of fixed width.
const (
	boxHeight = 26
	rowHeight = 34
	columnGap = 40
	trackGap  = 10
	corner    = 7
	margin    = 2
	letter    = 7.3
	padding   = 34
)

// Limits past which a drawing helps nobody, and outgrows a response.
const (
	maxNodes = 1000
	maxEdges = 10000
	maxLabel = 40
)

// graphNode is a stack. After may name stacks that are not drawn.
type graphNode struct {
	Name, URL, Status string
	After             []string
	Marked            bool
}

// graphBox is a node in its place.
type graphBox struct {
	graphNode
	Label       string
	X, Y, Width int
	// Edges is the data of a path to the nodes that come after it, if any do.
	// Paths that run side by side differ in Shade, from 0 to 3.
	Edges string
	Shade int
}

// drawing is what an SVG needs.
type drawing struct {
	Width, Height int
	Boxes         []graphBox
	// Alone has the nodes without an edge.
	Alone    []graphNode
	TooLarge bool
}

// cell is a box, or a lane when it has no node.
type cell struct {
	node      *graphNode
	column, y int
	// track is where its edges run up and down, in the gap after its column.
	track int
	// before has the nodes that it comes directly after, and ancestors all that it comes after.
	before    []*cell
	ancestors big.Int
	index     int
	// next is where its edges go, and below the cells that hang from it.
	next, below []*cell
	lane        *cell
}

// drawGraph lays out the nodes, and keeps their order where it can.
func drawGraph(nodes []graphNode) (d drawing) {
	if len(nodes) > maxNodes {
		return drawing{TooLarge: true}
	}
	cells := rank(nodes)
	if connect(cells) > maxEdges {
		return drawing{TooLarge: true}
	}
	cells = slices.DeleteFunc(cells, func(c *cell) bool {
		alone := len(c.before)+len(c.next) == 0
		if alone {
			d.Alone = append(d.Alone, *c.node)
		}
		return alone
	})
	for _, c := range cells {
		if c.column == 0 {
			d.Height = place(c, d.Height)
		}
	}
	// The keyboard then goes down the drawing.
	slices.SortStableFunc(cells, func(a, b *cell) int { return cmp.Or(a.y-b.y, a.column-b.column) })
	columns := measure(cells)
	for _, c := range cells {
		box := graphBox{
			graphNode: *c.node, Label: label(c.node.Name), Edges: path(c, columns),
			X: columns[c.column].left, Y: c.y - boxHeight/2, Width: columns[c.column].width,
		}
		for end := c; end != nil; end = end.lane {
			box.Shade = end.track % 4
		}
		d.Boxes, d.Width = append(d.Boxes, box), max(d.Width, box.X+box.Width+margin)
	}
	return d
}

// rank puts each node one column after the last of those before it. Ledgers
// of different commits can form a cycle, which loses one edge.
func rank(nodes []graphNode) []*cell {
	cells, byName := make([]*cell, len(nodes)), map[string]*cell{}
	for i := range nodes {
		cells[i] = &cell{node: &nodes[i], index: i}
		byName[nodes[i].Name] = cells[i]
	}
	begun, ended := map[*cell]bool{}, map[*cell]bool{}
	var visit func(*cell)
	visit = func(c *cell) {
		if begun[c] {
			return
		}
		begun[c] = true
		for _, name := range c.node.After {
			if upstream := byName[name]; upstream != nil {
				if visit(upstream); ended[upstream] && !slices.Contains(c.before, upstream) {
					c.before, c.column = append(c.before, upstream), max(c.column, upstream.column+1)
					c.ancestors.Or(&c.ancestors, &upstream.ancestors)
				}
			}
		}
		c.before = slices.DeleteFunc(c.before, func(upstream *cell) bool { return c.ancestors.Bit(upstream.index) == 1 })
		for _, upstream := range c.before {
			c.ancestors.SetBit(&c.ancestors, upstream.index, 1)
		}
		ended[c] = true
	}
	for _, c := range cells {
		visit(c)
	}
	return cells
}

// connect makes the edges, each one column long, and counts them.
func connect(cells []*cell) (edges int) {
	for _, c := range cells {
		hung := false
		for _, from := range c.before {
			for ; from.column < c.column-1; from = from.lane {
				if from.lane == nil {
					from.lane = &cell{column: from.column + 1}
					from.next, from.below = append(from.next, from.lane), append(from.below, from.lane)
					edges++
				}
			}
			if from.next, edges = append(from.next, c), edges+1; !hung && from.node != nil {
				from.below, hung = append(from.below, c), true
			}
		}
	}
	return edges
}

// place puts a cell level with the first that hangs from it, and returns where the next one starts.
func place(c *cell, top int) int {
	c.y = top + rowHeight/2
	bottom := top
	for _, child := range c.below {
		bottom = place(child, bottom)
	}
	return max(bottom, top+rowHeight)
}

type column struct {
	left, width int
	// tracks has, for each, how far down it is taken.
	tracks []int
}

// measure sizes the columns, and gives a track of their own to edges that would run over each other.
func measure(cells []*cell) []column {
	type trunk struct {
		cell        *cell
		top, bottom int
	}
	var trunks []trunk
	columns := make([]column, len(cells)+1)
	for _, c := range cells {
		columns[c.column].width = max(columns[c.column].width, padding+int(letter*float64(len([]rune(label(c.node.Name))))))
		for ; c != nil; c = c.lane {
			t := trunk{c, c.y, c.y}
			for _, next := range c.next {
				t.top, t.bottom = min(t.top, next.y), max(t.bottom, next.y)
			}
			if t.top < t.bottom {
				trunks = append(trunks, t)
			}
		}
	}
	slices.SortStableFunc(trunks, func(a, b trunk) int { return a.top - b.top })
	for _, t := range trunks {
		tracks := &columns[t.cell.column].tracks
		if t.cell.track = slices.IndexFunc(*tracks, func(taken int) bool { return taken < t.top }); t.cell.track < 0 {
			t.cell.track, *tracks = len(*tracks), append(*tracks, 0)
		}
		(*tracks)[t.cell.track] = t.bottom
	}
	left := margin
	for i, c := range columns {
		columns[i].left = left
		left += c.width + columnGap + trackGap*max(0, len(c.tracks)-1)
	}
	return columns
}

// path rounds its corners, so that a branch is not taken for a crossing.
func path(c *cell, columns []column) string {
	var data strings.Builder
	for ; c != nil; c = c.lane {
		own, to := columns[c.column], columns[c.column+1].left
		from := own.left + own.width
		x := from + columnGap/2 + trackGap*c.track
		if c.node == nil {
			from = own.left
		}
		for _, next := range c.next {
			fmt.Fprintf(&data, "M%d %d", from, c.y)
			if bend := corner * cmp.Compare(next.y, c.y); bend != 0 {
				fmt.Fprintf(&data, "H%dq%d 0 %[2]d %[3]dV%[4]dq0 %[3]d %[2]d %[3]d", x-corner, corner, bend, next.y-bend)
			}
			fmt.Fprintf(&data, "H%d", to)
		}
	}
	return data.String()
}

// label keeps the end of a long name, which is what tells stacks apart.
func label(name string) string {
	letters := []rune(text.Safe(name))
	if len(letters) <= maxLabel {
		return string(letters)
	}
	return "…" + string(letters[len(letters)-maxLabel+1:])
}
