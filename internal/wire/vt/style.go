package vt

import "strconv"

// color is 0 for the default. Otherwise its top byte says what the others hold.
type color uint32

const (
	// basicColor holds the number of a foreground, such as 31 or 92.
	basicColor color = (iota + 1) << 24
	indexedColor
	rgbColor
	colorValue = 1<<24 - 1
)

// The numbers that begin a color, which also index a style's.
const foreground, background, underlineColor = 38, 48, 58

type style struct {
	colors [3]color
	// attributes has a bit for each number from 1 (bold) to 9 (crossed out).
	attributes uint16
	// underline is the shape, from 1 for a plain line.
	underline uint8
}

func (s *style) color(which int) *color { return &s.colors[(which-foreground)/10] }

// blank is what erasing leaves, which has only the background.
func (s *style) blank() (erased cell) {
	*erased.style.color(background) = *s.color(background)
	return erased
}

// apply takes the parameters of "select graphic rendition".
func (s *style) apply(p parameters) {
	for len(p) > 0 {
		used := 1
		for used < len(p) && p[used].sub {
			used++
		}
		switch number := p[0].value; {
		case number == 0:
			*s = style{}
		case number == 4 && used > 1:
			s.underline = uint8(min(p.at(1), 5))
		case number == 4:
			s.underline = 1
		case number == 21:
			s.underline = 2
		case number == 24:
			s.underline = 0
		case number <= 9:
			s.attributes |= 1 << number
		case number == 22:
			s.attributes &^= 1<<1 | 1<<2
		case number == 25:
			s.attributes &^= 1<<5 | 1<<6
		case number >= 23 && number <= 29:
			s.attributes &^= 1 << (number - 20)
		case number == foreground || number == background || number == underlineColor:
			*s.color(number), used = readColor(p, used)
		case number == foreground+1 || number == background+1 || number == underlineColor+1:
			*s.color(number - 1) = 0
		case number >= 30 && number <= 37 || number >= 90 && number <= 97:
			*s.color(foreground) = basicColor | color(number)
		case number >= 40 && number <= 47 || number >= 100 && number <= 107:
			*s.color(background) = basicColor | color(number-10)
		}
		p = p[min(used, len(p)):]
	}
}

// readColor takes 38;5;N, 38;2;R;G;B, or the same with colons, where a color space may come before the red.
func readColor(p parameters, grouped int) (_ color, used int) {
	part := func(index int) color { return color(p.at(index) & 0xff) }
	value, used := indexedColor|part(2), 3
	if p.at(1) == 2 {
		red := 2
		if grouped > 5 {
			red++
		}
		value, used = rgbColor|part(red)<<16|part(red+1)<<8|part(red+2), 5
	}
	if grouped > 1 {
		return value, grouped
	}
	return value, used
}

// appendTo selects the style, whatever the one before was.
func (s *style) appendTo(out []byte) []byte {
	out = append(out, "\x1b[0"...)
	add := func(numbers ...int) {
		for _, number := range numbers {
			out = strconv.AppendInt(append(out, ';'), int64(number), 10)
		}
	}
	for number := range 10 {
		if s.attributes&(1<<number) != 0 {
			add(number)
		}
	}
	if s.underline > 0 {
		if add(4); s.underline > 1 {
			out = append(out, ':', '0'+s.underline)
		}
	}
	for index, chosen := range s.colors {
		switch value := int(chosen & colorValue); chosen &^ colorValue {
		case basicColor:
			add(value + 10*index)
		case indexedColor:
			add(foreground+10*index, 5, value)
		case rgbColor:
			add(foreground+10*index, 2, value>>16, value>>8&0xff, value&0xff)
		}
	}
	return append(out, 'm')
}
