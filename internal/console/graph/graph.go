// Package graph lays out the order of stacks, from left to right.
//
// Each stack hangs from one of those before it, as in an outline, so that 200
// stacks grow downwards and keep their size. An edge that a longer path implies
// is left out, and one that skips a column gets a lane, so that it crosses no box.
package graph

import (
	"fmt"
	"math/big"
	"slices"
	"strings"

	"github.com/stepform/stepform/internal/plantext"
)

// Sizes in pixels. A label is set in a font of fixed width.
const (
	boxHeight  = 26
	rowHeight  = 34
	laneHeight = 12
	columnGap  = 56
	margin     = 2
	letter     = 7.3
	padding    = 34
)

// Limits past which a drawing helps nobody, and outgrows a response.
const (
	MaxNodes = 1000
	maxEdges = 10000
	maxLabel = 40
)

// Node is a stack. After may name stacks that are not drawn.
type Node struct {
	Name, URL, Status string
	After             []string
	Marked            bool
}

// Box is a node in its place.
type Box struct {
	Node
	Label       string
	X, Y, Width int
}

// Drawing is what an SVG needs.
type Drawing struct {
	Width, Height int
	Boxes         []Box
	// Edges has the data of one path for each node that others come after.
	Edges []string
	// Alone has the nodes without an edge.
	Alone    []Node
	TooLarge bool
}

// cell is a box, or a lane when it has no node.
type cell struct {
	node      *Node
	column, y int
	// before has the nodes that it comes directly after, and ancestors all that it comes after.
	before    []*cell
	ancestors big.Int
	index     int
	// next is where its edges go, and below the cells that hang from it.
	next, below []*cell
	lane        *cell
}

// Draw lays out the nodes, and keeps their order where it can.
func Draw(nodes []Node) (d Drawing) {
	if len(nodes) > MaxNodes {
		return Drawing{TooLarge: true}
	}
	cells := rank(nodes)
	if connect(cells) > maxEdges {
		return Drawing{TooLarge: true}
	}
	cells = slices.DeleteFunc(cells, func(c *cell) bool {
		alone := len(c.before)+len(c.next) == 0
		if alone {
			d.Alone = append(d.Alone, *c.node)
		}
		return alone
	})
	widths := make([]int, len(cells))
	for _, c := range cells {
		widths[c.column] = max(widths[c.column], padding+int(letter*float64(len([]rune(label(c.node.Name))))))
	}
	left := []int{margin}
	for i, width := range widths {
		left = append(left, left[i]+width+columnGap)
	}
	for _, c := range cells {
		if c.column == 0 {
			d.Height = place(c, d.Height)
		}
	}
	// The keyboard then goes down the drawing.
	slices.SortStableFunc(cells, func(a, b *cell) int { return (a.y-b.y)*MaxNodes + a.column - b.column })
	for _, c := range cells {
		box := Box{Node: *c.node, Label: label(c.node.Name), X: left[c.column], Y: c.y - boxHeight/2, Width: widths[c.column]}
		d.Boxes, d.Width = append(d.Boxes, box), max(d.Width, box.X+box.Width+margin)
		if len(c.next) > 0 {
			d.Edges = append(d.Edges, path(c, left))
		}
	}
	return d
}

// rank puts each node one column after the last of those before it. Ledgers
// of different commits can form a cycle, which loses one edge.
func rank(nodes []Node) []*cell {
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
	height := rowHeight
	if c.node == nil {
		height = laneHeight
	}
	c.y = top + height/2
	bottom := top
	for _, child := range c.below {
		bottom = place(child, bottom)
	}
	return max(bottom, top+height)
}

func path(c *cell, left []int) string {
	var data strings.Builder
	for ; c != nil; c = c.lane {
		to := left[c.column+1]
		from, middle := to-columnGap, to-columnGap/2
		if c.node == nil {
			fmt.Fprintf(&data, "M%d %dH%d", left[c.column], c.y, from)
		}
		for _, next := range c.next {
			fmt.Fprintf(&data, "M%d %dC%d %[2]d %[3]d %[4]d %[5]d %[4]d", from, c.y, middle, next.y, to)
		}
	}
	return data.String()
}

// label keeps the end of a long name, which is what tells stacks apart.
func label(name string) string {
	letters := []rune(plantext.Safe(name))
	if len(letters) <= maxLabel {
		return string(letters)
	}
	return "…" + string(letters[len(letters)-maxLabel+1:])
}
