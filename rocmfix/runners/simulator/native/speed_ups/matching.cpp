// For each instruction, MIGraphX builds the pattern of each finder anew, which takes far longer than the match.
// This leaves out the finders that cannot match. Those that can are MIGraphX's own, in their own order.
#include "finders.hpp"
#include "imports.hpp"

#include <migraphx/module.hpp>

#include <bitset>
#include <experimental/source_location>
#include <utility>

namespace sim {
namespace {

using migraphx::instruction_ref;

std::string reference_to(const Finder& finder) { return "migraphx::version_2_14_0::" + std::string(finder.name) + '&'; }

// One call of find_matches(module, finders...). It calls find_matches_for() for each instruction, and that
// calls a lambda for each finder.
template <const auto& finders, class Positions = std::make_index_sequence<finders.size()>> class Search;

template <const auto& finders, std::size_t... positions> class Search<finders, std::index_sequence<positions...>> {
  public:
    static void redirect(const std::vector<Import>& imports) {
        std::string list;
        for (const Finder& finder : finders)
            list += ", " + reference_to(finder);
        const std::string function = "find_matches_for<migraphx::version_2_14_0::module" + list + ">(";
        for (const Import& each : imports) {
            if (each.name.find(function) == std::string::npos)
                continue;
            if (each.name.find("lambda") == std::string::npos)
                try_all = each.redirect(&at_instruction);
            (redirect_lambda<positions>(each), ...);
        }
    }

  private:
    template <std::size_t> using AnyFinder = void*;

    template <std::size_t position> static void redirect_lambda(const Import& import) {
        if (import.name.find("operator()<" + reference_to(finders[position]) + '>') != std::string::npos)
            try_one[position] = import.redirect(&at_finder<position>);
    }

    static void at_instruction(std::experimental::source_location location, migraphx::module& module,
                               instruction_ref at, AnyFinder<positions>... each) {
        const Root root{*at, at->name()};
        (ruled_out.set(positions, !finders[positions].may_match(root)), ...);
        if (!ruled_out.all())
            try_all(location, module, at, each...);
    }

    template <std::size_t position> static void at_finder(void* lambda, void* finder) {
        if (!ruled_out[position])
            try_one[position](lambda, finder);
    }

    static inline decltype(&at_instruction) try_all;
    static inline std::array<void (*)(void*, void*), finders.size()> try_one;
    static inline thread_local std::bitset<finders.size()> ruled_out;
};

[[gnu::constructor]] void redirect_searches() {
    const auto imports =
        imports_of("libmigraphx.so.2014000", {"_ZN8migraphx14version_2_14_05match16find_matches_forI",
                                              "_ZZN8migraphx14version_2_14_05match16find_matches_forI"});
    Search<algebra_finders>::redirect(imports);
    Search<gelu_finders>::redirect(imports);
    Search<fast_gelu_finders>::redirect(imports);
}

} // namespace
} // namespace sim
