package browser

import (
	"fmt"
	"os"

	"github.com/chromedp/chromedp"
)

// Point is a place in the window.
type Point struct{ X, Y float64 }

// Where returns the middle of the first element that a CSS selector finds.
func (b *Browser) Where(selector string) Point {
	b.t.Helper()
	return Eval[Point](b, fmt.Sprintf(`(r => ({X: r.x + r.width / 2, Y: r.y + r.height / 2}))(document.querySelector(%q).getBoundingClientRect())`, selector))
}

// Tap presses whatever is at a point, and waits for nothing.
func (b *Browser) Tap(at Point) {
	b.t.Helper()
	act(b, "tapping", chromedp.MouseClickXY(at.X, at.Y))
}

// TapAgain is the second half of a double click.
func (b *Browser) TapAgain(at Point) {
	b.t.Helper()
	act(b, "tapping again", chromedp.MouseClickXY(at.X, at.Y, chromedp.ClickCount(2)))
}

// Reload loads the page again, and returns its status.
func (b *Browser) Reload() int {
	b.t.Helper()
	return b.load("reloading", chromedp.Reload())
}

// ScreenshotWindow writes what the window shows to a PNG file.
func (b *Browser) ScreenshotWindow(path string) {
	b.t.Helper()
	if err := os.WriteFile(path, act(b, "taking a screenshot", chromedp.CaptureScreenshot()), 0o644); err != nil {
		b.t.Fatal(err)
	}
}
