# The page's files become string constants. Its scripts are joined into one module.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page.html page.css chat.js vitals.js)
file(READ page.html markup)
file(READ page.css style)
file(READ chat.js chat)
file(READ vitals.js vitals)
file(CONFIGURE OUTPUT page_files.h @ONLY CONTENT [[
#include <string_view>
inline constexpr std::string_view kMarkup = R"page(@markup@)page";
inline constexpr std::string_view kStyle = R"page(@style@)page";
inline constexpr std::string_view kScript = R"page(@chat@@vitals@)page";
]])

baton_library(baton_page SOURCES page.cpp PUBLIC baton_http_transport PRIVATE OpenSSL::Crypto)
target_include_directories(baton_page SYSTEM PRIVATE ${PROJECT_BINARY_DIR})
