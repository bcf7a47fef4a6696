package console

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
)

// nodes reads "b:a,c" as b after a and c.
func nodes(text string) (all []graphNode) {
	for field := range strings.FieldsSeq(text) {
		name, after, _ := strings.Cut(field, ":")
		all = append(all, graphNode{Name: name, After: strings.Split(after, ",")})
	}
	return all
}

func TestEdges(t *testing.T) {
	for text, want := range map[string]struct{ boxes, alone, edges int }{
		"a b":             {0, 2, 0},
		"a:hidden b:a,a":  {2, 0, 1},
		"a b:a c:a,b":     {3, 0, 2},
		"a b:a c:b,x x":   {4, 0, 4}, // x reaches c by a lane
		"a:b b:a own:own": {2, 1, 1},
	} {
		d := drawGraph(nodes(text))
		edges := 0
		for _, box := range d.Boxes {
			edges += strings.Count(box.Edges, "M")
		}
		if len(d.Boxes) != want.boxes || len(d.Alone) != want.alone || edges != want.edges {
			t.Errorf("%s: got %+v, want %+v", text, d, want)
		}
	}
}

func TestTwoHundredStacksAreInOrderAndApart(t *testing.T) {
	for seed := range uint64(20) {
		random, all := rand.New(rand.NewPCG(seed, 0)), make([]graphNode, 200)
		for i := range all {
			all[i].Name = fmt.Sprint(strings.Repeat("long/", random.IntN(12)), i)
			for range min(i, random.IntN(4)) {
				all[i].After = append(all[i].After, all[random.IntN(i)].Name)
			}
		}
		random.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
		d := drawGraph(all)
		if len(d.Boxes)+len(d.Alone) != len(all) {
			t.Fatalf("seed %d: %d boxes and %d alone", seed, len(d.Boxes), len(d.Alone))
		}
		byName := map[string]graphBox{}
		for i, a := range d.Boxes {
			byName[a.Name] = a
			if a.Y < 0 || a.Y+26 > d.Height || a.X+a.Width > d.Width {
				t.Fatalf("seed %d: %+v is outside the drawing", seed, a)
			}
			for _, b := range d.Boxes[:i] {
				if a.X == b.X && a.Y-b.Y < 26 {
					t.Fatalf("seed %d: %s overlaps %s", seed, a.Name, b.Name)
				}
			}
		}
		for _, box := range d.Boxes {
			for _, name := range box.After {
				if upstream := byName[name]; upstream.X+upstream.Width >= box.X {
					t.Fatalf("seed %d: %s is not left of %s", seed, name, box.Name)
				}
			}
		}
	}
}

func TestTooMuchIsNotDrawn(t *testing.T) {
	if d := drawGraph(make([]graphNode, maxNodes+1)); !d.TooLarge || d.Alone != nil {
		t.Errorf("got %+v", d)
	}
}

func TestEdgesThatRunSideBySideDiffer(t *testing.T) {
	shades := map[int]bool{}
	for _, box := range drawGraph(nodes("a b c x:a,b,c y:a,b,c")).Boxes {
		if box.Edges != "" {
			shades[box.Shade] = true
		}
	}
	if len(shades) != 3 {
		t.Errorf("three trunks have the shades %v", shades)
	}
}
