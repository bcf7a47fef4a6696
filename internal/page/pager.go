package page

import (
	"maps"
	"net/url"
	"strconv"
)

// Pager links a page of a list to its neighbours. An empty link is not shown.
type Pager struct {
	Previous, Next string
	// Page counts from 1. Pages is zero when it is not known.
	Page, Pages int
}

// NewPager picks, of so many pages, the nearest to the one that the address asks for.
func NewPager(address *url.URL, pages int) Pager {
	asked, _ := strconv.Atoi(address.Query().Get("page"))
	p := Pager{Page: max(1, min(asked, pages)), Pages: max(1, pages)}
	if p.Page > 1 {
		p.Previous = With(address, "page", strconv.Itoa(p.Page-1))
	}
	if p.Page < p.Pages {
		p.Next = With(address, "page", strconv.Itoa(p.Page+1))
	}
	return p
}

// Slice returns the part of a list that the address asks for.
func Slice[T any](address *url.URL, list []T, size int) ([]T, Pager) {
	p := NewPager(address, (len(list)+size-1)/size)
	return list[(p.Page-1)*size : min(p.Page*size, len(list))], p
}

// With links to the same page with one parameter changed, or removed if value is empty.
func With(address *url.URL, name, value string) string {
	query := address.Query()
	query.Set(name, value)
	maps.DeleteFunc(query, func(_ string, values []string) bool { return values[0] == "" })
	return "?" + query.Encode()
}
