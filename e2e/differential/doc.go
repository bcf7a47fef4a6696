// Package differential makes small repositories from seeds, and takes each
// through a few commits twice: with the built stepform, and with the bare engine
// in fresh clones. Plans, outputs, states and what provisioners saw must agree.
package differential
